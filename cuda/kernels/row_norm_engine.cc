#include <bit>

#include "cuda/kernels/engines.h"
#include "cuda/kernels/kernel_engine.h"
#include "cuda/kernels/row_norm.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kMaxLength = 1 << 17;
constexpr int64_t kMaxRows = 1 << 30;
constexpr int kMaxThreads = RowNormArguments::kMaxThreads;
constexpr int kFew = RowNormArguments::kFewVectors;
constexpr int kMany = RowNormArguments::kVectors;

// Knobs: a block's threads per row, and its rows at a time.
class RowNormScheme {
 public:
  static constexpr std::string_view kName = "kernel_row_norm";
  using Knobs = std::array<int, 2>;

  static std::vector<Pattern> Patterns() {
    std::vector<Pattern> patterns;
    for (const std::string_view norm : {"layer_norm", "rms_norm"}) {
      for (const std::string_view operands : {"", "(add(t, t), ...)"}) {
        patterns.emplace_back(absl::StrCat(norm, operands));
        patterns.emplace_back(absl::StrCat("mul(", norm, operands, ", s)"));
      }
    }
    return patterns;
  }

  static bool Concerns(const Piece& piece) {
    const std::string_view name = piece.Head().op.name();
    return name.starts_with("layer_norm") || name.starts_with("rms_norm");
  }

  void Read(PieceReader& r) {
    const Node* norm = r.FindAny(
        {"layer_norm", "rms_norm", "layer_norm_backward", "rms_norm_backward"});
    RowNormArguments& a = arguments;
    const ValueId x = norm->operand("x");
    const ValueId scale = norm->operand("scale");
    const TensorType& type = r.type(x);
    backward_ = norm->op.name().ends_with("_backward");
    a.centered = norm->op.name().starts_with("layer");
    r.Require(type.dtype != kF64, "has no f64 kernel");
    r.Require(r.type(scale).elements() <= kMaxLength,
              "takes rows of up to 131072 elements");
    a.length = static_cast<int>(r.type(scale).elements());
    const int64_t count = type.elements() / r.type(scale).elements();
    r.Require(count <= kMaxRows, "takes up to 2^30 rows");
    a.rows = static_cast<int>(count);
    a.quads = static_cast<int>(CeilDiv(a.length, 4));
    a.share = 1 / static_cast<float>(a.length);
    lanes_ = kVectorBytes / ByteWidth(type.dtype);
    wide_ = a.length % lanes_ == 0;

    const auto rows = [&](Array& array, ValueId id,
                          std::initializer_list<DType> types) {
      r.Require(id == kNone || r.type(id).dims == type.dims,
                "does not broadcast");
      r.BindTensor(array, id, RowMajorStrides(type.dims), types);
      wide_ &= r.AreAligned({id});
    };
    const auto parameter = [&](Array& array, ValueId id) {
      r.BindFloats(array, id);
      r.Require(
          array.element == Element::kF32 || r.type(id).dtype == type.dtype,
          "needs parameters of f32 or of the type of x");
      wide_ &= r.AreAligned({id});
    };
    const auto statistic = [&](Array& array, ValueId id) {
      if (id != kNone)
        r.BindTensor(array, id, RowMajorStrides(r.type(id).dims), {kF32});
    };
    parameter(a.scale, scale);
    rows(a.y, r.Output(ResultOf(norm)), {type.dtype});
    const Node* add = backward_ ? nullptr : r.ProducerOf(x, "add");

    rows(a.x, add ? add->operands[0] : x, {type.dtype});
    if (backward_) {
      rows(a.other, norm->operand("dy"), {type.dtype});
      if (a.centered) statistic(a.mean, norm->operand("mean"));
      statistic(a.inv_std, norm->operand("inv_std"));
      r.BindFloats(a.dscale, r.Output(ResultOf(norm, 1)));
      r.BindFloats(a.dbias, r.Output(ResultOf(norm, 2)));
      has_shares_ = r.Output(ResultOf(norm, 1)) != kNone ||
                    r.Output(ResultOf(norm, 2)) != kNone;
      return;
    }
    if (add != nullptr) {
      rows(a.other, add->operands[1], {type.dtype});
      rows(a.sum, r.Output(x), {type.dtype});
    }
    parameter(a.bias, norm->operand("bias"));
    r.BindFloats(a.epsilon, norm->operand("epsilon"));
    if (a.centered) statistic(a.mean, r.Output(ResultOf(norm, 1)));
    statistic(a.inv_std, r.Output(norm->results.back()));
    const ValueId cast = ReadCast(r, ResultOf(norm));
    const ValueId bias = norm->operand("bias");
    usual_ = add == nullptr && cast == kNone &&
             r.Output(ResultOf(norm)) != kNone && r.IsInDeviceMemory(scale) &&
             !r.IsInDeviceMemory(norm->operand("epsilon")) &&
             (a.centered ? r.IsInDeviceMemory(bias) &&
                               a.bias.element == a.scale.element
                         : bias == kNone);
    rows(a.cast, cast, {kF32, kF16, kBF16, kF8E4M3, kF8E5M2});
  }

  std::vector<Plan> Plans(const DeviceDescription& device) const {
    const int team = Team();
    // Fewer blocks leave fewer shares, if they still fill the GPU.
    const bool large = has_shares_ && int64_t{arguments.rows} * team >=
                                          device.core_count * kMaxThreads;
    std::vector<Plan> plans;
    // Two blocks on a multiprocessor, with a row each, seldom wait together.
    if (const int64_t spread =
            RoundUp(CeilDiv(arguments.length, kFew * lanes_), kWarpSize);
        large && wide_ && spread > kMaxThreads / 3 && spread <= kMaxThreads / 2)
      plans.push_back(PlanWith({static_cast<int>(spread), 1}));
    for (const int threads : {large              ? 512
                              : team < kWarpSize ? 64
                                                 : 128,
                              128, 256, 512})
      plans.push_back(PlanWith({team, std::max(threads / team, 1)}));
    for (Plan& plan : plans) {
      plan.settles = wide_;
      plan.slowdown = wide_ ? kAtTheRoof : kElementByElement;
    }
    return plans;
  }

  absl::StatusOr<Launches> Configure(const Knobs& knobs,
                                     const DeviceDescription& device) {
    const auto [team, teams] = knobs;
    RowNormArguments& a = arguments;

    a.cluster = Cluster();
    if (a.cluster > 1 && !HasClusters(device))
      return Decline("needs clusters, from sm_90 on, for a row this long");
    if (a.cluster > kPortableCluster)
      return Decline("takes rows of up to 256 KiB");
    if (int64_t{team} * teams > kMaxThreads || team * teams % kWarpSize != 0 ||
        (team < kWarpSize ? kWarpSize % team : team % kWarpSize) != 0 ||
        team * kMany * lanes_ * a.cluster < a.length) {
      return Decline("has no such plan");
    }
    LaunchDimensions grid = {.blocks = CeilDiv(a.rows, teams) * a.cluster,
                             .threads_per_block = team * teams,
                             .cluster = a.cluster,
                             .thread_rows = teams};
    const int threads = grid.threads_per_block;
    if (!backward_) {
      // Half as many as are resident.
      a.ahead = device.core_count * kMaxThreads / threads * teams;
      return Launches{
          {{usual_ && wide_
                ? UsualRowNormKernel(a.x.element, a.scale.element, a.centered)
                : RowNormKernel(a.x.element, wide_),
            grid}}};
    }
    const bool few =
        wide_ && team > kWarpSize && team * kFew * lanes_ >= a.length;
    const void* const kernel = few ? ShortRowNormBackwardKernel(a.x.element)
                                   : RowNormBackwardKernel(a.x.element, wide_);
    grid.shared_bytes = threads * 2 * kVectorBytes *
                        (few ? kFew * RowNormArguments::kDepth<kFew>
                             : kMany * RowNormArguments::kDepth<kMany>);
    int resident = kMaxThreads / threads;  // By their registers.
    while (resident > 1 && grid.shared_bytes > SharedBytesFor(resident, device))
      --resident;
    // A large cluster must lie in one part of the chip, which leaves some over.
    const int cores =
        a.cluster > 2 ? device.core_count * 7 / 8 : device.core_count;
    const int64_t most =
        std::max<int64_t>(int64_t{cores} * resident / a.cluster, 1);
    a.turns = static_cast<int>(CeilDiv(a.rows, most * teams));
    const int64_t sets = CeilDiv(a.rows, int64_t{a.turns} * teams);
    a.sets = static_cast<int>(sets);
    a.row_step = a.sets * teams;
    grid.blocks = sets * a.cluster;

    Launches launches = {{{kernel, grid}}};
    if (!has_shares_) return launches;
    launches.workspace_size = sets * 2 * a.quads * 4 * sizeof(float);
    launches.kernels.push_back(AddShares());
    return launches;
  }

  RowNormArguments arguments;

 private:
  // Of convert(mul(convert(y), factor)), in which each part may be missing.
  ValueId ReadCast(PieceReader& r, ValueId y) {
    ValueId last = y;
    if (const Node* convert = r.UserOf(last, "convert"))
      last = ResultOf(convert);
    if (const Node* mul = r.UserOf(last, "mul")) {
      const ValueId factor = OtherOperand(*mul, last);
      r.Require(r.type(factor).elements() == 1 &&
                    IsFloat(r.type(factor).dtype) &&
                    r.type(factor).dtype != kF64,
                "multiplies only by one float of 16 or 32 bits");
      r.BindFloats(arguments.factor, factor);
      last = ResultOf(mul);
      if (const Node* convert = r.UserOf(last, "convert"))
        last = ResultOf(convert);
    }
    return last == y ? kNone : r.Output(last);
  }

  Launch AddShares() const {
    // Wide blocks suit the memory, if there are enough to spread over the chip.
    const int width = arguments.quads >= 1024 ? 32 : 8;
    const int height = static_cast<int>(
        std::min<int64_t>(RoundUp(CeilDiv(arguments.sets, kTermsAtOnce), 4),
                          kMaxThreads / width));
    return {RowNormSumKernel(),
            {.blocks = 2 * CeilDiv(arguments.quads, width),
             .threads_per_block = width * height,
             .overlaps = true,
             .thread_rows = height}};
  }

  int Cluster() const {
    return static_cast<int>(std::bit_ceil<uint64_t>(
        CeilDiv(arguments.length, kMaxThreads * kMany * lanes_)));
  }

  int Team() const {
    const int64_t threads =
        CeilDiv(arguments.length, kMany * lanes_ * Cluster());
    return static_cast<int>(threads < kWarpSize
                                ? std::bit_ceil<uint64_t>(threads)
                                : RoundUp(threads, kWarpSize));
  }

  bool backward_ = false;
  bool wide_ = false;
  bool usual_ = false;  // See `UsualRowNormKernel`.
  bool has_shares_ = false;
  int lanes_ = 0;
};

}  // namespace

std::unique_ptr<Engine> MakeRowNormEngine(const DeviceDescription& device,
                                          StreamExecutor* executor) {
  return std::make_unique<KernelEngine<RowNormScheme>>(device, executor);
}

}  // namespace sednn::gpu
