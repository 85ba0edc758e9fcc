#include "tests/harness/group.h"

#include <numeric>

#include "absl/strings/str_replace.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"

namespace sednn {

Graph JoinedBatch::GraphFor(int64_t pixels) const {
  return Parse(absl::StrReplaceAll(
      R"(
    input x: $I
    input dy: $I
    input z: $I
    input scale: $C
    input bias: $C
    input running_mean: $C
    input running_variance: $C
    n, mean, inv_std, next_mean, next_variance = batch_norm(x, scale, bias,
        running_mean=running_mean, running_variance=running_variance)
    output y = $F(add(n, mul(z, $Z)))
    output mask = convert(cmp_gt(y, 0), to=b1)
    output dz = $B
    dx, ds, db = batch_norm_backward(dz, x, scale, mean, inv_std)
    output dx
    output dscale = div(ds, $R)
    output dbias = div(db, $R)
    output mean
    output inv_std
    output next_mean aliases running_mean
    output next_variance aliases running_variance
    output evaluated = $F(add(mul(z, $Z),
        batch_norm_inference(x, scale, bias, running_mean, running_variance))))",
      {{"$I", absl::StrCat(TensorType{dtype_, {pixels, channels_}})},
       {"$C", absl::StrCat(TensorType{kF32, {channels_}})},
       {"$F", tail_ == kPlain ? "identity" : "relu"},
       {"$Z", tail_ == kAddRelu ? "1" : "0"},
       {"$B", tail_ == kPlain ? "identity(dy)" : "select(mask, dy, 0)"},
       {"$R", absl::StrCat(ranks())}}));
}

JoinedBatch::JoinedBatch(std::vector<int64_t> pixels, int64_t channels,
                         Tail tail, DType dtype)
    : pixels_(std::move(pixels)),
      channels_(channels),
      tail_(tail),
      dtype_(dtype) {
  const Graph graph = GraphFor(std::reduce(pixels_.begin(), pixels_.end()));
  for (int variant = 0; variant < kVariants; ++variant) {
    inputs_.push_back(RandomInputs(graph).MakeAll());
    for (const int i : {0, 1})
      inputs_.back()[i] = RandomInputs(graph, 7 + variant).Make(i);
    outputs_.push_back(EvaluateInF64(graph, inputs_.back()).value());
  }
}

Tensor JoinedBatch::Share(const Tensor& whole, int rank) const {
  if (whole.type().rank() == 1) return whole;
  const std::vector<double> values = whole.ToDoubles();
  const int64_t first =
      std::reduce(pixels_.begin(), pixels_.begin() + rank) * channels_;
  return {{whole.type().dtype, {pixels_[rank], channels_}},
          absl::MakeConstSpan(values).subspan(first)};
}

JoinedBatch::Rank::Rank(const JoinedBatch& batch, int rank,
                        StreamExecutor& executor,
                        dnn::NhwcBatchNorm::Options options)
    : batch_(batch),
      rank_(rank),
      graph_(batch.GraphFor(batch.pixels_[rank])),
      scratch_(executor),
      stream_(executor.CreateStream().value()) {
  options.channels = batch.channels_;
  options.type = batch.dtype_ == kF32   ? dnn::DataType::kFloat
                 : batch.dtype_ == kF16 ? dnn::DataType::kHalf
                                        : dnn::DataType::kBF16;
  layer_ = dnn::NhwcBatchNorm::Create(*executor.AsDnn(), options).value();
  for (int i = 0; i <= kVariants; ++i) {
    buffers_.push_back(
        OperandBuffers::Create(*stream_, ExecutorAllocator(executor), graph_)
            .value());
    for (int port = 0; port < std::ssize(graph_.inputs()); ++port)
      EXPECT_OK(buffers_[i].Write(
          port, batch.Share(batch.inputs_[std::max(i - 1, 0)][port], rank)));
  }
}

int JoinedBatch::Rank::PortOf(std::string_view name) const {
  const std::vector<Port> ports = graph_.ports();
  return static_cast<int>(std::ranges::find(ports, name, &Port::name) -
                          ports.begin());
}

DeviceAddressBase JoinedBatch::Rank::operator[](std::string_view port) const {
  return buffers_[0].address(PortOf(port));
}

std::vector<double> JoinedBatch::Rank::Read(std::string_view port) const {
  return buffers_[0].Read(PortOf(port)).value().ToDoubles();
}

dnn::NhwcBatchNorm::Parameters JoinedBatch::Rank::parameters() const {
  const Rank& at = *this;
  return {at["scale"], at["bias"],   at["running_mean"], at["running_variance"],
          at["mean"],  at["inv_std"]};
}

absl::Status JoinedBatch::Rank::Feed(int variant) {
  for (const char* name : {"x", "dy", "running_mean", "running_variance"}) {
    DeviceAddressBase to = (*this)[name];
    RETURN_IF_ERROR(stream_->Memcpy(
        &to, buffers_[1 + variant].address(PortOf(name)), to.size()));
  }
  return absl::OkStatus();
}

absl::Status JoinedBatch::Rank::Step(Stream& stream) {
  const Rank& at = *this;
  const dnn::NhwcBatchNorm::Call call = {
      &stream, batch_.pixels_[rank_],
      stream.IsCapturing() ? &scratch_ : nullptr};
  const dnn::NhwcBatchNorm::Gradients gradients = {at["dx"], at["dscale"],
                                                   at["dbias"]};
  if (batch_.tail_ == kAddRelu) {
    RETURN_IF_ERROR(layer_->BnAddReluFwdNhwc(
        call, at["x"], at["z"], parameters(), at["mask"], at["y"]));
    return layer_->BnAddReluBwdNhwc(call, at["x"], at["dy"], parameters(),
                                    at["mask"], gradients, at["dz"]);
  }
  const bool relu = batch_.tail_ == kRelu;
  RETURN_IF_ERROR(
      layer_->BnFwdNhwc(call, at["x"], parameters(), relu, at["y"]));
  return layer_->BnBwdNhwc(call, at["x"], at["dy"], parameters(), relu,
                           gradients);
}

absl::Status JoinedBatch::Rank::Evaluate() {
  const Rank& at = *this;
  const dnn::NhwcBatchNorm::Call call = {stream_.get(), batch_.pixels_[rank_]};
  return batch_.tail_ == kAddRelu
             ? layer_->BnAddReluFwdEvalNhwc(call, at["x"], at["z"],
                                            parameters(), at["evaluated"])
             : layer_->BnFwdEvalNhwc(call, at["x"], parameters(),
                                     batch_.tail_ == kRelu, at["evaluated"]);
}

absl::Status JoinedBatch::Rank::Check(
    int variant, std::vector<std::string_view> outputs) const {
  if (outputs.empty()) {
    outputs = {"y",    "dx",      "dscale",    "dbias",
               "mean", "inv_std", "next_mean", "next_variance"};
    if (batch_.tail_ == kAddRelu) outputs.insert(outputs.end(), {"mask", "dz"});
  }
  for (const std::string_view name : outputs) {
    ASSIGN_OR_RETURN(const Tensor got, buffers_[0].Read(PortOf(name)));
    const Tensor& want =
        batch_.outputs_[variant][PortOf(name) - graph_.inputs().size()];
    const double tolerance = got.type().dtype == kBF16  ? 6e-3
                             : got.type().dtype == kF16 ? 1e-3
                                                        : 1e-5;
    RETURN_IF_ERROR(WithContext(
        absl::StrCat("rank ", rank_, ", ", name),
        Difference(got, batch_.Share(want, rank_)).Check({tolerance})));
  }
  return buffers_[0].CheckGuards();
}

}  // namespace sednn
