#include <bit>

#include "cuda/kernels/decode.h"
#include "cuda/kernels/engines.h"
#include "cuda/kernels/kernel_engine.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/attention/attention.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

using Arguments = DecodeArguments;

constexpr int kMaxWarps = Arguments::kMaxThreads / kWarpSize;
constexpr int kUsualWarps = 2;
constexpr int64_t kMaxQueries = 16;
constexpr int64_t kMaxSize = 256;
constexpr int kLanes = 8;
constexpr int64_t kManyTiles = 64;
// With this many tiles in a part, the merging kernel has time to warm its
// instruction cache while it waits.
constexpr int64_t kLongPart = 6;

// Knobs: the warps in a block, and those that share a head's keys.
class DecodeScheme {
 public:
  static constexpr std::string_view kName = "kernel_decode";
  using Knobs = std::array<int, 2>;

  static std::vector<Pattern> Patterns() {
    return {Pattern("attention(_, convert, convert, ...)")};
  }

  static bool Concerns(const Piece& piece) {
    const auto* op = piece.Head().op.As<AttentionOp>();
    return op != nullptr && !op->backward && op->sizes.queries <= kMaxQueries;
  }

  void Read(PieceReader& r) {
    const Node& node = *r.Find("attention");
    const AttentionOp& op = *node.op.As<AttentionOp>();
    const absl::Status taken = CheckDecodeOp(op);
    r.Require(taken.ok(), taken.message());
    const AttentionSizes& s = op.sizes;
    Arguments& a = arguments;
    a.batch = static_cast<int>(s.batch);
    a.heads = static_cast<int>(s.heads);
    a.group = static_cast<int>(s.heads / s.k_heads);
    a.queries = static_cast<int>(s.queries);
    a.max_keys = static_cast<int>(s.keys);
    // No distance reaches this, so it stands for no bound.
    const int64_t far = s.keys + s.queries;
    a.window = static_cast<int>(std::min(op.window.value_or(far), far));
    a.lookahead =
        static_cast<int>(std::min(op.right_bound().value_or(far), far));
    a.bottom_right = op.bottom_right;

    const DType dtype = op.dtype();
    a.q_strides = BindRows(r, a.q, node.operand("q"), {kF16, kBF16});
    const DType stored = ReadCache(r, node, "k", a.k, a.k_pages, a.keys);
    const DType of_values = ReadCache(r, node, "v", a.v, a.v_pages, a.values);
    fp8_ = IsMinifloat(stored);
    r.Require(
        fp8_ ? IsMinifloat(of_values) : stored == dtype && of_values == dtype,
        "needs k and v both of q's type, or both converted from FP8");
    const auto floats = [&](Array& array, ValueId id) {
      const Dims strides = id == kNone ? Dims() : r.strides(id);
      r.BindFloats(array, id, strides);
      return Padded(strides, 4);
    };
    floats(a.scale, node.operand("scale"));
    a.sink_stride = floats(a.sink, node.operand("sink"))[0];
    const Dims o = floats(a.o, r.Output(ResultOf(&node)));
    const Dims lse = floats(a.lse, r.Output(ResultOf(&node, 1)));
    r.Require(o[3] <= 1, "needs contiguous rows in o");
    a.o_strides = {o[0], o[1], o[2]};
    a.lse_strides = {lse[0], lse[1], lse[2]};
    a.length_stride = BindIntegers(r, a.lengths, node.operand("kv_lengths"))[0];
    if (const ValueId mask = node.operand("mask"); mask != kNone) {
      r.BindTensor(a.mask, mask, r.strides(mask), {kBool});
      const Dims strides =
          BroadcastStrides(r.type(mask).dims, r.strides(mask), 4);
      a.mask_strides = {strides[0], strides[1], strides[2]};
      a.mask_key_stride = strides[3];
      masked_ = true;
    }
  }

  std::vector<Plan> Plans(const DeviceDescription& device) const {
    const int64_t tiles = Tiles();
    std::vector<Plan> plans;
    for (const int per_core : {4, 8, 16}) {
      const int64_t most =
          std::clamp<int64_t>(int64_t{device.core_count} * per_core / Tasks(),
                              1, CeilDiv(tiles, Arguments::kDepth));
      // The fewest that need no more turns.
      const int parts = static_cast<int>(CeilDiv(tiles, CeilDiv(tiles, most)));
      Plan& plan = plans.emplace_back(PlanWith({kUsualWarps, parts}));
      plan.notes = {"TENSOR_CORE"};
      // cuDNN is as good with a head for every multiprocessor, or few keys.
      plan.slowdown =
          fp8_ || masked_ ||
                  (Tasks() < device.core_count && tiles >= kManyTiles)
              ? kAtTheRoof
              : 1.25;
    }
    return plans;
  }

  absl::StatusOr<Launches> Configure(const Knobs& knobs,
                                     const DeviceDescription& device) {
    const auto [warps, parts] = knobs;
    const int mergers = static_cast<int>(
        std::min<int64_t>(CeilDiv(parts, Arguments::kMergeBatch),
                          Arguments::kMergeThreads / kWarpSize));
    if (warps > kMaxWarps || Tasks() * parts > INT32_MAX)
      return Decline("has no such plan");
    Arguments& a = arguments;
    a.parts = parts;
    a.warming_blocks = HasClusters(device) && Tiles() / parts >= kLongPart
                           ? device.core_count
                           : 0;
    const int64_t rows = int64_t{a.batch} * a.heads * a.queries;
    return Launches{{{DecodeKernel(a.q.element, fp8_, Size()),
                      {.blocks = CeilDiv(Tasks() * parts, warps),
                       .threads_per_block = warps * kWarpSize,
                       .shared_bytes = warps * Arguments::kDepth * StageBytes(),
                       .overlaps = true}},
                     {DecodeMergeKernel(),
                      {.blocks = rows * CeilDiv(a.values.size, kWarpSize),
                       .threads_per_block = mergers * kWarpSize,
                       .overlaps = true}}},
                    rows * parts * (Arguments::kHeader + a.values.size) *
                        int64_t{sizeof(float)}};
  }

  Arguments arguments;

 private:
  static Dims Padded(Dims strides, size_t rank) {
    strides.resize(rank);
    return strides;
  }

  static Arguments::Rows BindRows(PieceReader& r, Array& array, ValueId id,
                                  std::initializer_list<DType> types) {
    const Dims strides = r.strides(id);
    r.BindTensor(array, id, strides, types);
    r.Require(r.AreAligned({id}) && strides[3] == 1 &&
                  (strides[0] | strides[1] | strides[2]) % kLanes == 0,
              "needs contiguous, aligned rows");
    return {strides[0], strides[1], strides[2]};
  }

  static Dims BindIntegers(PieceReader& r, Array& array, ValueId id) {
    const Dims strides = id == kNone ? Dims() : r.strides(id);
    r.BindTensor(array, id, strides, {kI32, kI64});
    return Padded(strides, 2);
  }

  // Gives the type that it is stored in.
  static DType ReadCache(PieceReader& r, const Node& node,
                         std::string_view name, Array& data, Array& table,
                         Arguments::Cache& cache) {
    ValueId id = node.operand(name);
    if (const Node* convert = r.ProducerOf(id, "convert"))
      id = convert->operands[0];
    const Dims& dims = r.type(id).dims;
    const Dims entries =
        BindIntegers(r, table, node.operand(absl::StrCat(name, "_pages")));
    cache = {BindRows(r, data, id, {kF16, kBF16, kF8E4M3, kF8E5M2}),
             {.sample = entries[0], .row = entries[1]},
             dims[0],
             static_cast<int>(dims[2]),
             static_cast<int>(dims[3])};
    return r.type(id).dtype;
  }

  // Sets of rows that share their keys.
  int64_t Tasks() const {
    const Arguments& a = arguments;
    return int64_t{a.batch} * (a.heads / a.group) *
           CeilDiv(a.group * a.queries, Arguments::kTile);
  }

  // That a task sees, at most.
  int64_t Tiles() const {
    const Arguments& a = arguments;
    return CeilDiv(std::min(a.max_keys, a.window + a.queries),
                   Arguments::kTile);
  }

  int Size() const {
    return static_cast<int>(std::bit_ceil<unsigned>(
        std::max({arguments.keys.size, arguments.values.size, 64})));
  }

  // Of a warp's keys and values.
  int64_t StageBytes() const {
    return 2 * Arguments::kTile * Size() * (fp8_ ? 1 : 2);
  }

  bool fp8_ = false;
  bool masked_ = false;
};

}  // namespace

absl::Status CheckDecodeOp(const AttentionOp& op) {
  const AttentionSizes& s = op.sizes;
  constexpr std::string_view kTaken[] = {"q",          "k",       "v",
                                         "scale",      "mask",    "sink",
                                         "kv_lengths", "k_pages", "v_pages"};
  if (op.backward || s.queries > kMaxQueries)
    return Decline("takes a forward of up to %d queries", kMaxQueries);
  for (const auto& [name, type] : op.operand_types) {
    if (std::ranges::count(kTaken, name) == 0)
      return Decline("takes no %s", name);
  }
  if (op.dtype() != kF16 && op.dtype() != kBF16)
    return Decline("needs q in f16 or bf16");
  if (op.alibi || op.score_mod) return Decline("does not modify scores");
  if (op.mask_mod) return Decline("takes no mask_mod");
  if (s.k_heads != s.v_heads)
    return Decline("needs as many heads in k as in v");
  if (std::max(s.head_size, s.value_size) > kMaxSize ||
      s.head_size % kLanes != 0 || s.value_size % kLanes != 0)
    return Decline("takes head sizes that are multiples of 8, up to 256");
  if (s.batch * s.heads * s.queries >= (1 << 27))
    return Decline("takes fewer than 2^27 rows");
  return absl::OkStatus();
}

std::unique_ptr<Engine> MakeDecodeEngine(const DeviceDescription& device,
                                         StreamExecutor* executor) {
  return std::make_unique<KernelEngine<DecodeScheme>>(device, executor);
}

}  // namespace sednn::gpu
