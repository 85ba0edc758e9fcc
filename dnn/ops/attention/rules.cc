#include "dnn/ops/attention/rules.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/random.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

// Kernels add and subtract positions in 32 bits.
constexpr int64_t kMaxLength = 1 << 29;

absl::Status CheckBroadcasts(std::string_view name, const TensorType& type,
                             const Dims& to) {
  if (const auto both = BroadcastDims(type.dims, to); both.ok() && *both == to)
    return absl::OkStatus();
  return Invalid("%s must broadcast to %s, got %v", name, ToString(to), type);
}

absl::Status ResolveTypes(AttentionOp& op) {
  const ByName<TensorType>& in = op.operand_types;
  const TensorType& q = in.at("q");
  if (!IsFp8(q.dtype) && !CheckFloat("q", q).ok())
    return Invalid("q must be a float of 8 bits or more, got %v", q);
  RETURN_IF_ERROR(CheckSameDType(q, in.at("k")));
  RETURN_IF_ERROR(CheckSameDType(q, in.at("v")));
  const DType dtype = op.type.value_or(in.at(op.backward ? "do" : "q").dtype);
  op.type = dtype;
  if (!op.is_fp8()) {
    if (op.backward) {
      RETURN_IF_ERROR(CheckSameDType(q, in.at("do")));
      RETURN_IF_ERROR(CheckSameDType(q, in.at("o")));
    }
    return dtype == q.dtype
               ? absl::OkStatus()
               : Invalid("type must be %v, got %v", q.dtype, dtype);
  }
  if (op.backward && !IsFp8(in.at("do").dtype))
    return Invalid("do must be FP8 like q, got %v", in.at("do"));
  for (const DType stored : {dtype, op.backward ? in.at("o").dtype : dtype}) {
    if (!IsFp8(stored) && stored != kF16 && stored != kBF16 && stored != kF32) {
      return Invalid("o and type must be FP8, f16, bf16 or f32, got %v",
                     stored);
    }
  }
  return absl::OkStatus();
}

// The samples that a tensor holds, and the most rows that each can have.
absl::StatusOr<std::pair<int64_t, int64_t>> Capacity(const AttentionOp& op,
                                                     std::string_view tensor) {
  const Dims& dims = op.operand_types.at(tensor).dims;
  if (dims[2] > kMaxLength)
    return Invalid("%s has more rows than the limit of 2^29", tensor);
  const RowStorage storage = op.StorageOf(tensor);
  if (storage == RowStorage::kDense) return std::pair(dims[0], dims[2]);
  const std::string name = storage == RowStorage::kPaged
                               ? absl::StrCat(tensor, "_pages")
                           : tensor == "q" ? "q_offsets"
                                           : "kv_offsets";
  const TensorType& index = op.operand_types.at(name);
  if (storage == RowStorage::kPaged) {
    if (index.rank() != 2 ||
        index.dims[1] > kMaxLength / std::max<int64_t>(dims[2], 1)) {
      return Invalid(
          "%s must be [batch, pages per sample] for up to 2^29 keys, got %v",
          name, index);
    }
    return std::pair(index.dims[0], index.dims[1] * dims[2]);
  }
  if (index.rank() != 1 || index.dims[0] < (dims[2] == 0 ? 1 : 2))
    return Invalid("%s must be [batch + 1], got %v", name, index);
  if (dims[0] != 1)
    return Invalid("with %s, %s must be [1, heads, tokens, head size]", name,
                   tensor);
  return std::pair(index.dims[0] - 1, dims[2]);
}

// A dense tensor fixes the length. The others only bound it.
absl::StatusOr<int64_t> Length(const AttentionOp& op,
                               std::string_view attribute,
                               std::optional<int64_t> given,
                               const ByName<int64_t>& capacities) {
  int64_t length = kMaxLength;
  for (const auto& [tensor, capacity] : capacities)
    length = std::min(length, capacity);
  for (const auto& [tensor, capacity] : capacities) {
    if (op.StorageOf(tensor) == RowStorage::kDense) length = capacity;
  }
  if (given.value_or(1) < std::min<int64_t>(length, 1))
    return Invalid("%s must be positive, got %d", attribute, given.value_or(1));
  length = given.value_or(length);
  for (const auto& [tensor, capacity] : capacities) {
    if (op.StorageOf(tensor) == RowStorage::kDense ? length == capacity
                                                   : length <= capacity)
      continue;
    if (!given) return Invalid("k and v must have one length");
    return Invalid("%s is %d, but %s has room for %d", attribute, length,
                   tensor, capacity);
  }
  return length;
}

absl::Status ResolveSizes(AttentionOp& op) {
  const Dims& q = op.operand_types.at("q").dims;
  const Dims& k = op.operand_types.at("k").dims;
  const Dims& v = op.operand_types.at("v").dims;
  if (q.size() != 4 || k.size() != 4 || v.size() != 4)
    return Invalid("q, k and v must have rank 4");
  if (op.has("kv_offsets") && op.has("k_pages") && op.has("v_pages")) {
    return Invalid("kv_offsets needs a k or v that is not paged");
  }
  ASSIGN_OR_RETURN(const auto of_q, Capacity(op, "q"));
  ASSIGN_OR_RETURN(const auto of_k, Capacity(op, "k"));
  ASSIGN_OR_RETURN(const auto of_v, Capacity(op, "v"));
  if (of_k.first != of_q.first || of_v.first != of_q.first) {
    return Invalid("q, k and v must have one batch size, got %d, %d and %d",
                   of_q.first, of_k.first, of_v.first);
  }
  for (const int64_t heads : {k[1], v[1]}) {
    if (heads == 0 || q[1] % heads != 0) {
      return Invalid("q has %d heads, which is not a multiple of %s's %d", q[1],
                     heads == k[1] ? "k" : "v", heads);
    }
  }
  if (k[3] != q[3]) return Invalid("q and k must have one head size");
  ASSIGN_OR_RETURN(
      const int64_t queries,
      Length(op, "max_queries", op.max_queries, {{"q", of_q.second}}));
  ASSIGN_OR_RETURN(const int64_t keys,
                   Length(op, "max_keys", op.max_keys,
                          {{"k", of_k.second}, {"v", of_v.second}}));
  op.sizes = {of_q.first, q[1], k[1], v[1], queries, keys, q[3], v[3]};
  if (std::max({op.sizes.batch, q[1], q[3], v[3]}) > kMaxLength)
    return Invalid("a size is past the limit of 2^29");
  return WithContext("the scores",
                     TensorType{kF32, op.sizes.scores()}.Validate());
}

absl::Status CheckOperand(const AttentionOp& op, std::string_view name,
                          const TensorType& type) {
  const AttentionSizes& s = op.sizes;
  const Dims& q = op.operand_types.at("q").dims;
  if (name == "o" || name == "do")
    return CheckDims(name, type, {q[0], q[1], q[2], s.value_size});
  if (name == "lse") {
    RETURN_IF_ERROR(CheckFloat(name, type));
    return CheckDims(name, type, {q[0], q[1], q[2]});
  }
  if (name == "bias") RETURN_IF_ERROR(CheckFloat(name, type));
  if (name.ends_with("mask") && !IsBoolean(type.dtype))
    return Invalid("%s must be bool or b1, got %v", name, type);
  if (name == "bias" || name == "mask" || name == "keep")
    return CheckBroadcasts(name, type, s.scores());
  if (name == "block_mask") {
    return CheckBroadcasts(name, type,
                           {s.batch, s.heads, CeilDiv(s.queries, kMaskBlock),
                            CeilDiv(s.keys, kMaskBlock)});
  }
  if (name == "sink") {
    RETURN_IF_ERROR(CheckFloat(name, type));
    return CheckDims(name, type, {s.heads});
  }
  if (name.ends_with("_lengths") || name.ends_with("_offsets") ||
      name.ends_with("_pages")) {
    RETURN_IF_ERROR(CheckInteger(name, type));
  }
  if (name.ends_with("_lengths")) return CheckBroadcasts(name, type, {s.batch});
  if (name == "state") return CheckRandomState(type);
  if (absl::StrContains(name, "scale_")) {
    if (!op.is_fp8())
      return Invalid("%s needs FP8 operands, got %v", name, op.dtype());
    if (type != TensorType{kF32, {}})
      return Invalid("%s must be f32[], got %v", name, type);
  }
  return absl::OkStatus();
}

absl::Status ResolveBand(AttentionOp& op) {
  if (op.window.value_or(1) < 1)
    return Invalid(
        "window counts the diagonal, so it must be at least 1, got %d",
        op.window.value_or(1));
  const int64_t lookahead = op.lookahead.value_or(0);
  if (lookahead < 0)
    return Invalid("lookahead must not be negative, got %d", lookahead);
  if (op.causal && lookahead > 0)
    return Invalid("causal means lookahead=0, got %d", lookahead);
  if (op.bottom_right && !op.has_band())
    return Invalid("bottom_right needs causal, window or lookahead");
  if (op.lookahead == 0) {
    op.causal = true;
    op.lookahead.reset();
  }
  if (op.window) op.window = std::min(*op.window, kMaxLength);
  if (op.lookahead) op.lookahead = std::min(*op.lookahead, kMaxLength);
  return absl::OkStatus();
}

absl::Status ResolveDropout(AttentionOp& op) {
  if (!(op.dropout >= 0 && op.dropout < 1))
    return Invalid("dropout must lie in [0, 1), got %g", op.dropout);
  if (op.has("state") && op.has("keep"))
    return Invalid("takes state or keep, not both");
  if (op.dropout > 0 && !op.has("state") && !op.has("keep")) {
    return Invalid(
        "dropout needs state to draw a mask from, or the mask as keep");
  }
  absl::AsciiStrToLower(&op.generator);
  if (op.generator != "philox16" && op.generator != "philox" &&
      op.generator != "cudnn") {
    return Invalid("generator must be philox16, philox or cudnn, got \"%s\"",
                   op.generator);
  }
  if (op.generator == "cudnn" && !op.has("state"))
    return Invalid("generator needs state");
  // Here they cannot differ.
  if (op.dropout == 0 || !op.has("state") ||
      std::ranges::any_of(op.operand_types, [](const auto& entry) {
        return entry.second.elements() == 0;
      })) {
    op.generator = "philox";
  }
  return absl::OkStatus();
}

// An aux operand is read at the score's own place, or by lookups.
absl::Status CheckAux(const AttentionOp& op, std::string_view aux) {
  std::set<int> reads;
  for (const auto& function : {op.score_mod, op.score_slope, op.mask_mod})
    reads.merge(IndexCounts(function, aux));
  if (op.has(aux) == reads.empty()) {
    return op.has(aux)
               ? Invalid("%s is given, but no score_mod or mask_mod reads it",
                         aux)
               : Invalid("%s reads %s, which is not given",
                         Reads(op.mask_mod, aux) ? "mask_mod" : "score_mod",
                         aux);
  }
  for (const int count : reads) {
    const TensorType& type = op.operand_types.at(aux);
    if (count == 0) {
      RETURN_IF_ERROR(CheckBroadcasts(aux, type, op.sizes.scores()));
    } else if (count != type.rank()) {
      return Invalid("a lookup in %s has %d indices, but %s is %v", aux, count,
                     aux, type);
    }
  }
  return absl::OkStatus();
}

absl::Status ResolveAuxGradients(AttentionOp& op) {
  const int64_t count = op.aux_gradients.value_or(0);
  if (count == 0) op.aux_gradients.reset();
  if (count < 0 || count > std::ssize(kAuxOperands))
    return Invalid("aux_gradients must lie in [0, 4], got %d", count);
  if (count > 0 && op.score_slope)
    return Invalid("takes aux_gradients or score_slope, not both");
  for (const std::string_view aux : absl::MakeSpan(kAuxOperands).first(count)) {
    if (!op.has(aux))
      return Invalid("aux_gradients is %d, but %s is not given", count, aux);
    RETURN_IF_ERROR(CheckFloat(aux, op.operand_types.at(aux)));
  }
  return absl::OkStatus();
}

absl::Status ResolveFunctions(AttentionOp& op) {
  if (op.mask_mod) {
    ASSIGN_OR_RETURN(op.mask_mod,
                     WithContext("mask_mod", CheckMaskMod(*op.mask_mod)));
  }
  if (op.score_mod) {
    ASSIGN_OR_RETURN(op.score_mod,
                     WithContext("score_mod", CheckScoreMod(*op.score_mod)));
  }
  if (op.score_slope) {
    if (!op.score_mod) return Invalid("score_slope needs score_mod");
    ASSIGN_OR_RETURN(
        op.score_slope,
        WithContext("score_slope",
                    CheckScoreMod(*op.score_slope, /*is_slope=*/true)));
  }
  for (const std::string_view aux : kAuxOperands)
    RETURN_IF_ERROR(CheckAux(op, aux));
  return ResolveAuxGradients(op);
}

}  // namespace

absl::Status ResolveAttention(AttentionOp& op) {
  const ByName<TensorType>& in = op.operand_types;
  RETURN_IF_ERROR(ResolveTypes(op));
  if (const absl::Status sized = ResolveSizes(op); !sized.ok()) {
    return Invalid(
        "%s; q is %v, k is %v and v is %v. Axes must be in the order [batch, "
        "heads, length, head size]",
        sized.message(), in.at("q"), in.at("k"), in.at("v"));
  }
  for (const auto& [name, type] : in)
    RETURN_IF_ERROR(CheckOperand(op, name, type));
  RETURN_IF_ERROR(ResolveBand(op));
  RETURN_IF_ERROR(ResolveDropout(op));
  return ResolveFunctions(op);
}

}  // namespace sednn
