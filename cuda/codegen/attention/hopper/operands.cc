#include "cuda/codegen/attention/hopper/operands.h"

#include <algorithm>

#include "cuda/codegen/attention/writer.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu::hopper {
namespace {

constexpr int kElementBytes = 2;
constexpr int kPerWord = kFullAlignment / kElementBytes;
constexpr int kMostHeadSize = 256;
// Positions and counts of tiles are 32-bit integers, with room to round up.
constexpr int64_t kMostTiles = int64_t{1} << 28;

bool HasWordRows(const Dims& dims, const Dims& strides) {
  for (size_t axis = 0; axis + 1 < dims.size(); ++axis) {
    if (dims[axis] > 1 && strides[axis] % kPerWord != 0) return false;
  }
  return strides.back() == 1;
}

// The padding of a dense result is written too.
bool IsRagged(const AttentionOp& op, std::string_view tensor,
              const Port& port) {
  return op.StorageOf(tensor) != RowStorage::kDense ||
         (op.has_lengths() && port.role != Role::kOutput);
}

// Whether the bias has an element for each pair of a query and a key.
bool IsWorthStaging(const AttentionOp& op, const Dims& strides) {
  const TensorType& bias = op.operand_types.at("bias");
  return bias.dtype == op.dtype() && bias.rank() >= 2 &&
         std::max(op.sizes.head_size, op.sizes.value_size) <= 128 &&
         bias.dims.back() > 1 && bias.dims.end()[-2] > 1 &&
         strides.back() != 0 && strides.end()[-2] != 0;
}

}  // namespace

absl::Status CheckOp(const AttentionOp& op) {
  const AttentionSizes& s = op.sizes;
  if (op.dtype() != kBF16 && op.dtype() != kF16)
    return Decline("takes bf16 and f16, got %v", op.dtype());
  if (!op.WhyNotTiled().empty()) return Decline("%s", op.WhyNotTiled());
  if (std::max(s.head_size, s.value_size) > kMostHeadSize)
    return Decline("takes head sizes up to %d", kMostHeadSize);
  if (op.has("keep") && !IsBoolean(op.operand_types.at("keep").dtype))
    return Decline("takes keep only as bools");
  if (op.backward && s.k_heads != s.v_heads)
    return Decline("needs as many heads in k as in v, for a backward");
  if (op.is_paged()) {
    const int64_t rows = op.operand_types.at("k").dims[2];
    if (!op.has("k_pages") || !op.has("v_pages") || rows % 8 != 0 ||
        rows != op.operand_types.at("v").dims[2])
      return Decline("needs k and v in pages of one size, a multiple of 8");
  }
  const int64_t tiles =
      op.is_packed() ? s.batch + op.operand_types.at("q").dims[2] / 64 +
                           op.operand_types.at("k").dims[2] / 64
                     : s.batch * CeilDiv(std::max(s.queries, s.keys), 64);
  const int64_t blocks =
      op.has_masks() ? CeilDiv(std::max(s.queries, s.keys), 64) : 1;
  if (static_cast<double>(tiles) * static_cast<double>(s.heads * blocks) >
      kMostTiles)
    return Decline("counts its tiles and blocks up to 2^28");
  return absl::OkStatus();
}

absl::Status CheckLayouts(const Piece& piece) {
  const AttentionOp& op = AttentionOf(piece);
  using Names = std::vector<std::string_view>;
  for (const std::string_view name :
       op.backward ? Names{"q", "k", "v", "o", "do", "dq", "dk", "dv"}
                   : Names{"q", "k", "v", "o"}) {
    const int operand = AttentionPort(piece, name);
    if (operand == kNone && op.backward && !op.has(name)) continue;
    if (operand == kNone) return Decline("needs %s in memory", name);
    const Port& port = piece.port(operand);
    if (piece.alignments[operand] < kFullAlignment ||
        port.type.dims[3] % kPerWord != 0 ||
        !HasWordRows(port.type.dims, port.strides))
      return Decline("needs the rows of %s in whole, aligned 16-byte words",
                     name);
    if (IsRagged(op, name, port) && port.bytes() >= kMostRaggedBytes)
      return Decline("takes lengths or pages only if %s has under 16 GiB",
                     name);
  }
  if (op.backward && AttentionPort(piece, "lse") == kNone)
    return Decline("needs lse in memory");
  return absl::OkStatus();
}

bool StagesBias(const Piece& piece) {
  const int operand = AttentionPort(piece, "bias");
  if (operand == kNone) return false;
  const Port& bias = piece.port(operand);
  return IsWorthStaging(AttentionOf(piece), bias.strides) &&
         piece.alignments[operand] == kFullAlignment &&
         HasWordRows(bias.type.dims, bias.strides);
}

std::optional<Dims> StridesToStageBias(const LayoutQuery& query) {
  const auto* const op = query.node.op.As<AttentionOp>();
  if (op == nullptr || !CheckOp(*op).ok() || !FillsTiles(*op))
    return std::nullopt;
  Dims dims = query.graph.type(query.value).dims;
  const bool is_bias = query.operand != kNone &&
                       query.node.op.spec(query.operand).name == "bias";
  if (!is_bias || !IsWorthStaging(*op, query.strides)) return std::nullopt;
  if (HasWordRows(dims, query.strides)) return query.strides;
  // Rows that straddle cache lines take twice as long to copy.
  dims.back() = RoundUp(dims.back(), 64);
  return RowMajorStrides(dims);
}

PanelMap MapRows(const Piece& piece, std::string_view tensor, int box_rows) {
  const Port& port = piece.port(AttentionPort(piece, tensor));
  return PanelMap::Of(
      port.type.dtype, port.type.dims, port.strides, box_rows,
      tensor != "bias" && IsRagged(AttentionOf(piece), tensor, port));
}

}  // namespace sednn::gpu::hopper
