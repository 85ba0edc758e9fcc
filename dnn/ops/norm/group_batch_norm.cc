#include "dnn/ops/norm/group_batch_norm.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/norm/group_mail.h"
#include "dnn/ops/norm/parts.h"
#include "dnn/ops/norm/peer_batch_norm.h"
#include "dnn/ops/norm/split_batch_norm.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace norm_parts;

constexpr OperandSpec kSums = {"sums", OperandSpec::kControl, Range{8, 16}};
constexpr int kRunningSlot = 4;

absl::StatusOr<TensorType> SumsOf(const TensorType& x) {
  RETURN_IF_ERROR(StatisticOf(x).status());
  return TensorType{kF64, {2 * x.dims[1] + 1}};
}

absl::Status CheckSums(const TensorType& x, const TensorType& sums) {
  ASSIGN_OR_RETURN(const TensorType wanted, SumsOf(x));
  if (sums == wanted) return absl::OkStatus();
  return Invalid("sums must be %v for x %v, got %v", wanted, x, sums);
}

struct Sums {
  explicit Sums(Value all) {
    const int64_t channels = all.dims()[0] / 2;
    first = Slice(all, {{0}, {channels}});
    second = Slice(all, {{channels}, {2 * channels}});
    count = Slice(all, {{2 * channels}, {2 * channels + 1}});
  }

  Value first;
  Value second;
  Value count;
};

}  // namespace

const OpInfo& BatchNormSumsOp::Info() const {
  static const OpInfo infos[] = {
      {"batch_norm_sums",
       OpKind::kRowwise,
       {{"x"}},
       "f64[2 C + 1]: each channel's sum of x, then of x², then the count of a "
       "channel's elements. Those of several batches add up.",
       {"sums"}},
      {"batch_norm_gradient_sums",
       OpKind::kRowwise,
       {{"dy"}, {"x"}, kMean},
       "Likewise, of dy and of dy (x - mean).",
       {"sums"}}};
  return infos[backward];
}

absl::StatusOr<Types> BatchNormSumsOp::Infer(const OperandTypes& in) {
  const TensorType& x = in[backward];
  ASSIGN_OR_RETURN(const TensorType sums, SumsOf(x));
  if (backward) {
    RETURN_IF_ERROR(CheckAll(Info(), in, 0, 1, x.dims));
    RETURN_IF_ERROR(CheckAll(Info(), in, 2, 3, {x.dims[1]}));
  }
  return Types{sums};
}

std::vector<Value> BatchNormSumsOp::Decompose(
    const std::vector<Value>& in) const {
  const Value first = Convert(in[0], kF64);
  const Dims channels = PerChannel(first.dims());
  const Value factor =
      backward ? Convert(in[1], kF64) - Beside(first, in[2], channels) : first;
  const auto sum = [&](Value terms) {
    return Reshape(SumTo(terms, channels), {channels[1]});
  };
  const Value count =
      Constant(*first.builder(),
               static_cast<double>(ProductWithout(first.dims(), 1)), kF64, {1});
  return {Concatenate({sum(first), sum(first * factor), count}, 0)};
}

const OpInfo& GroupSumOp::Info() {
  static const OpInfo info = {
      "group_sum",
      OpKind::kAnchor,
      {{"x"}, {"state", OperandSpec::kControl, Range{0, 0}}},
      "The sum of x, f64 of rank 1, over the ranks of the `PeerGroup` whose "
      "state this is, or NaN if one is missing. A state of zeros is a group of "
      "one. Give next_state to the next `group_sum`, and alias the last to "
      "`state`.",
      {"total", "next_state"},
      {{1, 1}},
      /*needs_peers=*/true};
  return info;
}

absl::StatusOr<Types> GroupSumOp::Infer(const OperandTypes& in) {
  const TensorType state = {kI64, {GroupState::kWords}};
  if (in[0].dtype != kF64 || in[0].rank() != 1 || in[0].elements() < 1 ||
      in[0].elements() > GroupState::kCapacity) {
    return Invalid("x must be f64[n] with n in [1, %d], got %v",
                   GroupState::kCapacity, in[0]);
  }
  if (in[1] != state) return Invalid("state must be %v, got %v", state, in[1]);
  return Types{in[0], state};
}

const OpInfo& GroupBatchNormOp::Info() {
  static const OpInfo info = {
      "group_batch_norm",
      OpKind::kRowwise,
      {{"x"},
       kSums,
       kScale,
       kBias,
       kRunningMean,
       kRunningVariance,
       kMomentum,
       kEpsilon},
      "`batch_norm` with the statistics of a group's `batch_norm_sums`. "
      "Without "
      "a positive count, the running ones stay as they are.",
      {"y", "mean", "inv_std", "next_mean", "next_variance"},
      {{3, kRunningSlot}, {4, kRunningSlot + 1}}};
  return info;
}

absl::StatusOr<Types> GroupBatchNormOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckSums(in[0], in[1]));
  const TensorType statistic = *StatisticOf(in[0]);
  RETURN_IF_ERROR(CheckAll(Info(), in, 2, kRunningSlot + 2, statistic.dims));
  Types results = {in[0], statistic, statistic};
  RETURN_IF_ERROR(AddRunningTypes(in, kRunningSlot, results));
  return results;
}

std::vector<Value> GroupBatchNormOp::Decompose(
    const std::vector<Value>& in) const {
  const auto narrow = [&](Value value) {
    return Convert(value, AccumulatorType(in[0].dtype()));
  };
  const auto [sum, squares, count] = Sums(in[1]);
  const Value exact_mean = sum / count;
  const Value variance = Relu(squares / count - exact_mean * exact_mean);
  const Value mean = narrow(exact_mean);
  const Value inv_std = Rsqrt(narrow(variance) + narrow(in.back()));
  std::vector<Value> results = {
      Apply(BatchNormApplyOp{}, {in[0], in[2], in[3], mean, inv_std})[0], mean,
      inv_std};
  const Value unbiased = variance * count / Pointwise("max", {count - 1, 1.0});
  AddRunningValues(absl::MakeSpan(in).subspan(kRunningSlot), mean,
                   narrow(unbiased), 1, results);
  for (size_t i = 3; i < results.size(); ++i) {
    results[i] = Select(Pointwise("cmp_gt", {count, 0.0}), results[i],
                        in[kRunningSlot + i - 3]);
  }
  return results;
}

const OpInfo& GroupBatchNormBackwardOp::Info() {
  static const OpInfo info = {
      "group_batch_norm_backward",
      OpKind::kRowwise,
      {{"dy"}, {"x"}, kSums, kScale, kMean, kInvStd},
      "`batch_norm_backward` from a group's `batch_norm_gradient_sums`. dscale "
      "and dbias are the group's, divided by `ranks`.",
      {"dx", "dscale", "dbias"}};
  return info;
}

absl::StatusOr<Types> GroupBatchNormBackwardOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckSums(in[1], in[2]));
  RETURN_IF_ERROR(CheckAll(Info(), in, 0, 1, in[1].dims));
  RETURN_IF_ERROR(CheckAll(Info(), in, 3, in.size(), {in[1].dims[1]}));
  if (ranks < 1) return Invalid("ranks must be at least 1, got %d", ranks);
  return Types{in[1], in[3], in[3]};
}

std::vector<Value> GroupBatchNormBackwardOp::Decompose(
    const std::vector<Value>& in) const {
  const Value x = Widen(in[1]);
  const auto beside = [&](Value value) {
    return Beside(x, value, PerChannel(x.dims()));
  };
  const auto [dbias, products, count] = Sums(in[2]);
  const Value inv_std = Convert(in[5], kF64);
  const Value dscale = products * inv_std;
  const Value along = (x - beside(in[4])) * beside(dscale * inv_std / count);
  const Value dx = Convert(in[0], x.dtype()) - beside(dbias / count) - along;
  const auto share = static_cast<double>(ranks);
  return {Convert(dx * (beside(in[3]) * beside(inv_std)), in[1].dtype()),
          Like(in[3], dscale / share), Like(in[3], dbias / share)};
}

std::vector<Op> GroupBatchNormOps() {
  return {BatchNormSumsOp{},
          GroupSumOp{},
          GroupBatchNormOp{},
          BatchNormSumsOp{.backward = true},
          GroupBatchNormBackwardOp{},
          PeerBatchNormOp{},
          PeerBatchNormOp{.backward = true}};
}

}  // namespace sednn
