#include <bit>

#include "cuda/kernels/batch_norm.h"
#include "cuda/kernels/engines.h"
#include "cuda/kernels/kernel_engine.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/norm/group_batch_norm.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

using Arguments = BatchNormArguments;

// Per thread, before a team gets another block.
constexpr int kLeastPixels = 2;

// Knobs: the threads across a tile, and the tiles at a time.
class BatchNormScheme {
 public:
  static constexpr std::string_view kName = "kernel_batch_norm";
  using Knobs = std::array<int, 2>;

  static std::vector<Pattern> Patterns() {
    std::vector<Pattern> patterns;
    const auto add = [&](const auto&... parts) {
      patterns.emplace_back(absl::StrCat(parts...));
    };
    for (const std::string_view norm :
         {"batch_norm", "group_batch_norm",
          "group_batch_norm(_1, group_sum(batch_norm_sums(_1), _), ...)"}) {
      add(norm);
      for (const std::string& sum :
           {std::string(norm), absl::StrCat("add(", norm, ", t)")}) {
        add("relu(", sum, ")");
        add("swish(", sum, ")");
        for (const std::string_view compare : {"cmp_gt", "cmp_neq"})
          add("y = relu(", sum, "); convert(", compare, "(y, 0))");
      }
    }
    for (const std::string_view dz :
         {"_5", "select(t, t, 0)",
          "relu_backward(t, batch_norm_apply(_1, _2, _, _3, _4))"}) {
      const std::string_view again = dz == "_5" ? dz : "d";
      const std::string first = dz == "_5" ? "" : absl::StrCat("d = ", dz, ";");
      add(first, "batch_norm_backward(", again, ", _1, _2, _3, _4)");
      add(first, "batch_norm_gradient_sums(", again, ", _1, _3)");
      add(first, "group_batch_norm_backward(", again, ", _1, _, _2, _3, _4)");
      add(first, "group_batch_norm_backward(", again,
          ", _1, group_sum(batch_norm_gradient_sums(", again,
          ", _1, _3), _), _2, _3, _4)");
    }
    return patterns;
  }

  static bool Concerns(const Piece& piece) {
    return std::ranges::any_of(piece.Work(), [](const Node* node) {
      const std::string_view name = node->op.name();
      return name == "batch_norm" || name == "batch_norm_backward" ||
             name.starts_with("group_batch_norm") ||
             node->op.As<GroupSumOp>() || node->op.As<BatchNormSumsOp>();
    });
  }

  void Read(PieceReader& r) {
    const Node* norm =
        r.FindAny({"batch_norm", "batch_norm_backward", "group_batch_norm",
                   "group_batch_norm_backward"});
    const Node* sums =
        r.FindAny({"batch_norm_sums", "batch_norm_gradient_sums"});
    const Node* exchange = r.Find("group_sum");
    if (exchange != nullptr) {
      r.BindTensor(arguments.state, exchange->operands[1], {1}, {kI64});
      r.BindTensor(arguments.next_state, r.Output(ResultOf(exchange, 1)), {1},
                   {kI64});
    }
    if (norm == nullptr && sums == nullptr) return ReadExchange(r, *exchange);

    const Node& main = norm ? *norm : *sums;
    backward_ = main.op.spec(0).name == "dy";
    ReadImage(r, main.operand("x"));
    if (backward_) ReadGradient(r, main);
    if (norm != nullptr)
      backward_ ? ReadBackward(r, *norm) : ReadForward(r, *norm);

    const ValueId wanted =
        main.op.name().starts_with("group") ? main.operand("sums") : kNone;
    summed_ = sums != nullptr || wanted == kNone;
    const ValueId total = ResultOf(exchange ? exchange : sums);
    r.Require(!exchange || (sums && exchange->operands[0] == ResultOf(sums)),
              "exchanges only its own sums");
    r.Require(!norm || !sums || (wanted == total && Agree(*sums, *norm)),
              "sums only what it normalizes");
    r.BindTensor(arguments.sums, r.Output(total), {1}, {kF64});
    if (!summed_) r.BindTensor(arguments.given_sums, wanted, {1}, {kF64});
  }

  std::vector<Plan> Plans(const DeviceDescription& device) const {
    if (lanes_ == 0) return {PlanWith({1, 1})};
    std::vector<Plan> plans;
    // Wide tiles suit the memory, and narrow ones have less to add up.
    for (const int bytes :
         {image_.bytes() > device.l2_cache_size ? 256 : 128, 128, 256}) {
      const int width = static_cast<int>(std::min<uint64_t>(
          bytes / kVectorBytes,
          std::bit_ceil<uint64_t>(CeilDiv(arguments.channels, lanes_))));
      const int64_t tiles = CeilDiv(arguments.channels, width * lanes_);
      const int teams =
          static_cast<int>(CeilDiv(tiles, CeilDiv(tiles, device.core_count)));
      Plan& plan = plans.emplace_back(PlanWith({width, teams}));
      plan.settles = wide_;
      plan.slowdown = wide_ ? kAtTheRoof : kElementByElement;
    }
    return plans;
  }

  absl::StatusOr<Launches> Configure(const Knobs& knobs,
                                     const DeviceDescription& device) {
    if (lanes_ == 0) {
      if (knobs != Knobs{1, 1}) return Decline("has no such plan");
      return Launches{{{GroupSumKernel(), {1, Arguments::kThreads}}}};
    }
    const auto [width, teams] = knobs;
    if (width > kWarpSize || kWarpSize % width != 0 ||
        teams > device.core_count ||
        (wide_ && writes_mask_ && width * lanes_ < 8)) {
      return Decline("has no such plan");
    }
    Arguments& a = arguments;
    const int64_t tile = width * lanes_;
    const int64_t height = Arguments::kThreads / width;
    a.width = width;
    a.teams = teams;
    a.members = static_cast<int>(std::min<int64_t>(
        device.core_count / teams, CeilDiv(a.pixels, height * kLeastPixels)));
    const int64_t items = CeilDiv(a.pixels, a.members * height);
    if (items > INT32_MAX / 2) return Decline("has too many pixels");
    a.items = static_cast<int>(items);

    const int64_t scratch = std::max<int64_t>(Arguments::kWarps * 2 * tile,
                                              Arguments::kThreads + 2 * tile) *
                            sizeof(double);
    const int64_t addends =
        adds_ ? Arguments::kDepth * Arguments::kSlotBytes : 0;
    const int64_t slot =
        backward_ ? 2 * Arguments::kSlotBytes + Arguments::kMaskSlotBytes
                  : Arguments::kSlotBytes;
    const int64_t room = (SharedBytesFor(1, device) - scratch - addends) / slot;
    const int ring = backward_ ? Arguments::kDepth : Arguments::kSummingDepth;
    a.slots = static_cast<int>(std::max<int64_t>(std::min(room, items), ring));
    a.pinned = summed_ ? a.slots - ring : 0;
    a.scratch = static_cast<int>(a.slots * slot + addends);
    const int64_t tiles = RoundUp(CeilDiv(a.channels, tile), teams);
    return Launches{
        {{BatchNormKernel(a.x.element, backward_, wide_),
          {.blocks = int64_t{teams} * a.members,
           .threads_per_block = Arguments::kThreads,
           .shared_bytes = a.scratch + scratch,
           .cooperative = summed_}}},
        summed_ ? tiles * a.members * 2 * tile * int64_t{sizeof(double)} : 0};
  }

  // A divisor of the teams pads the tiles no further.
  void Shrink(int multiprocessors, Knobs& knobs,
              DeviceDescription& device) const {
    int& teams = knobs[1];
    teams = std::min(teams, multiprocessors);
    while (arguments.teams % teams != 0) --teams;
    device.core_count =
        teams * std::min(arguments.members, multiprocessors / teams);
  }

  Arguments arguments;

 private:
  // Whether `part` has the operands of `whole`, where both have them.
  static bool Agree(const Node& part, const Node& whole) {
    const ByName<ValueId> known = whole.op.Named(whole.operands);
    return std::ranges::all_of(
        part.op.Named(part.operands), [&](const auto& operand) {
          const auto found = known.find(operand.first);
          return found == known.end() ? operand.first == "bias"
                                      : found->second == operand.second;
        });
  }

  void ReadExchange(PieceReader& r, const Node& exchange) {
    const TensorType& type = r.type(exchange.operands[0]);
    arguments.channels = static_cast<int>(type.elements());
    r.BindTensor(arguments.given_sums, exchange.operands[0],
                 RowMajorStrides(type.dims), {kF64});
    r.BindTensor(arguments.sums, r.Output(ResultOf(&exchange)),
                 RowMajorStrides(type.dims), {kF64});
  }

  void ReadImage(PieceReader& r, ValueId x) {
    constexpr int64_t kMaxChannels = 1 << 28;
    image_ = r.type(x);
    r.Require(image_.dtype != kF64, "has no f64 kernel");
    r.Require(image_.dims[1] <= kMaxChannels, "takes up to 2^28 channels");
    arguments.channels = static_cast<int>(image_.dims[1]);
    arguments.pixels = image_.elements() / image_.dims[1];
    arguments.mask_bytes = BytesOf(kB1, image_.elements());
    lanes_ = kVectorBytes / ByteWidth(image_.dtype);
    wide_ = arguments.channels % lanes_ == 0;
    BindImage(r, arguments.x, x, image_.dtype);
  }

  void BindImage(PieceReader& r, Array& array, ValueId id, DType dtype) {
    r.Require(id == kNone || r.type(id).dims == image_.dims,
              "does not broadcast");
    r.BindTensor(array, id, ChannelsLastStrides(image_.dims), {dtype});
    wide_ &= r.AreAligned({id});
  }

  void ReadForward(PieceReader& r, const Node& norm) {
    Arguments& a = arguments;
    for (const auto& [array, name] : {std::pair(&a.scale, "scale"),
                                      {&a.bias, "bias"},
                                      {&a.running_mean, "running_mean"},
                                      {&a.running_variance, "running_variance"},
                                      {&a.momentum, "momentum"},
                                      {&a.epsilon, "epsilon"}}) {
      r.BindFloats(*array, norm.operand(name));
    }
    int result = 0;
    for (Array* array : {&a.mean, &a.inv_std, &a.next_mean, &a.next_variance})
      r.BindFloats(*array, r.Output(ResultOf(&norm, ++result)));

    ValueId y = ResultOf(&norm);
    if (const Node* add = r.UserOf(y, "add")) {
      BindImage(r, a.other, OtherOperand(*add, y), image_.dtype);
      adds_ = true;
      y = ResultOf(add);
    }
    if (const Node* relu = r.UserOf(y, "relu")) {
      a.relu = true;
      y = ResultOf(relu);
    } else if (const Node* swish = r.UserOf(y, "swish")) {
      a.swish = true;
      y = ResultOf(swish);
    }
    BindImage(r, a.y, r.Output(y), image_.dtype);
    const Node* compare = r.UserOf(y, "cmp_neq");
    a.mask_has_nan = compare != nullptr;
    if (compare == nullptr) compare = r.UserOf(y, "cmp_gt");
    if (compare == nullptr) return;
    const ValueId mask = ResultOf(r.UserOf(ResultOf(compare), "convert"));
    r.Require(r.IsZero(compare->operands[1]) && r.Output(y) != kNone && a.relu,
              "writes a mask only of y > 0 or y != 0, beside y");
    BindImage(r, a.mask, r.Output(mask), kB1);
    writes_mask_ = true;
    wide_ &= a.channels % 8 == 0;
  }

  void ReadGradient(PieceReader& r, const Node& main) {
    Arguments& a = arguments;
    const ValueId dz = main.operand("dy");
    ValueId dy = dz;
    if (const Node* select = r.ProducerOf(dz, "select")) {
      r.Require(r.IsZero(select->operands[2]), "selects only between dy and 0");
      BindImage(r, a.mask, select->operands[0], kB1);
      dy = select->operands[1];
    } else if (const Node* relu = r.ProducerOf(dz, "relu_backward")) {
      const Node* again = r.ProducerOf(relu->operands[1], "batch_norm_apply");
      // Sums alone have no scale and no inv_std.
      r.Require(
          again && (Agree(*again, main) ||
                    (main.op.As<BatchNormSumsOp>() &&
                     again->operand("x") == main.operand("x") &&
                     again->operand("mean") == main.operand("mean"))),
          "takes a ReLU's gradient only from a mask, or from the same norm");
      if (again != nullptr) {
        r.BindFloats(a.scale, again->operand("scale"));
        r.BindFloats(a.bias, again->operand("bias"));
        r.BindFloats(a.inv_std, again->operand("inv_std"));
      }
      a.relu = true;
      dy = relu->operands[0];
    }
    BindImage(r, a.other, dy, image_.dtype);
    if (dy != dz && r.Output(dz) != kNone)
      BindImage(r, a.dz, r.Output(dz), image_.dtype);
    r.BindFloats(a.mean, main.operand("mean"));
  }

  void ReadBackward(PieceReader& r, const Node& norm) {
    Arguments& a = arguments;
    r.BindFloats(a.scale, norm.operand("scale"));
    r.BindFloats(a.inv_std, norm.operand("inv_std"));
    BindImage(r, a.y, r.Output(ResultOf(&norm)), image_.dtype);
    r.BindFloats(a.dscale, r.Output(ResultOf(&norm, 1)));
    r.BindFloats(a.dbias, r.Output(ResultOf(&norm, 2)));
    if (const auto* op = norm.op.As<GroupBatchNormBackwardOp>())
      a.gradient_share = 1 / static_cast<double>(op->ranks);
  }

  TensorType image_;
  int lanes_ = 0;  // 0 for an exchange alone.
  bool backward_ = false;
  bool summed_ = false;
  bool adds_ = false;
  bool writes_mask_ = false;
  bool wide_ = false;
};

}  // namespace

std::unique_ptr<Engine> MakeBatchNormEngine(const DeviceDescription& device,
                                            StreamExecutor* executor) {
  return std::make_unique<KernelEngine<BatchNormScheme>>(device, executor);
}

absl::StatusOr<int> BatchNormOccupancy(StreamExecutor& executor,
                                       bool backward) {
  const void* const kernel =
      BatchNormKernel(Element::kF16, backward, /*wide=*/true);
  RETURN_IF_ERROR(executor.LoadKernel(LinkedCode{kernel}).status());
  const ScopedDevice active(executor);
  int blocks = 0;
  RETURN_IF_ERROR(CUDA_CALL(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, kernel,
      Arguments::kThreads, SharedBytesFor(1, executor.GetDeviceDescription())));
  return blocks;
}

}  // namespace sednn::gpu
