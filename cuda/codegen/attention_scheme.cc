// Plain attention, in tiles.

#include "cuda/codegen/lambdas.h"
#include "cuda/codegen/schemes.h"
#include "dnn/compiler/engine.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kQueryTile = 32;
constexpr int kValueTile = 128;
constexpr std::string_view kAttention = R"cuda(
// A block takes 32 queries and 128 columns of V, and each warp 4 of the queries.
// Keys pass in tiles of 32, one per lane, under a running softmax.
template <class T, Int Queries, Int Keys, Int D, Int Dv, bool Causal, class Q,
          class K, class V, class StoreO, class StoreLse>
DEVICE void Attention(Q load_q, K load_k, V load_v, StoreO store_o,
                      StoreLse store_lse, T scale, T lowest) {
  constexpr Int kQueryTiles = (Queries + 31) / 32, kValueTiles = (Dv + 127) / 128;
  const Int c0 = blockIdx.x % kValueTiles * 128;
  const Int i0 = blockIdx.x / kValueTiles % kQueryTiles * 32;
  const Int head = blockIdx.x / kValueTiles / kQueryTiles;
  const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * 4;
  __shared__ T left[32][33], right[32][33];
  // Fills a tile from rows r0... and columns d0... of an operand.
  const auto stage = [&](auto& tile, auto load, Int r0, Int rows, Int d0, Int ds) {
#pragma unroll 1
    for (int r = first; r < first + 4; ++r) {
      const bool inside = r0 + r < rows && d0 + lane < ds;
      tile[r][lane] = inside ? load(head, r0 + r, d0 + lane) : T(0);
    }
  };

  T top[4] = {lowest, lowest, lowest, lowest}, sum[4] = {}, o[4][4] = {};
  const Int seen = Causal && i0 + 32 < Keys ? i0 + 32 : Keys;
  for (Int j0 = 0; j0 < seen; j0 += 32) {
    T scores[4] = {};
    for (Int d0 = 0; d0 < D; d0 += 32) {
      __syncthreads();
      stage(left, load_q, i0, Queries, d0, D);
      stage(right, load_k, j0, Keys, d0, D);
      __syncthreads();
#pragma unroll 4
      for (int d = 0; d < 32; ++d) {
#pragma unroll
        for (int r = 0; r < 4; ++r) scores[r] += left[first + r][d] * right[lane][d];
      }
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const bool visible = j0 + lane < Keys && (!Causal || j0 + lane <= i0 + first + r);
      const T score = visible ? scores[r] * scale : lowest;
      const T previous = top[r];
      top[r] = fmax(previous, AllReduce<32>(score, [](T a, T b) { return fmax(a, b); }));
      const T shift = top[r] == lowest ? 0 : top[r];
      const T weight = exp(score - shift), factor = exp(previous - shift);
      sum[r] = sum[r] * factor + AllReduce<32>(weight, [](T a, T b) { return a + b; });
      left[first + r][lane] = weight;
#pragma unroll
      for (int c = 0; c < 4; ++c) o[r][c] *= factor;
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (c0 + c * 32 >= Dv) break;
      __syncthreads();
      stage(right, load_v, j0, Keys, c0 + c * 32, Dv);
      __syncthreads();
#pragma unroll 4
      for (int j = 0; j < 32; ++j) {
#pragma unroll
        for (int r = 0; r < 4; ++r) o[r][c] += left[first + r][j] * right[j][lane];
      }
    }
  }
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const Int i = i0 + first + r;
    if (i >= Queries) break;
    if (c0 == 0 && lane == 0) store_lse(head, i, top[r] + log(sum[r]));
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const Int column = c0 + c * 32 + lane;
      if (column < Dv) store_o(head, i, column, sum[r] == 0 ? T(0) : o[r][c] / sum[r]);
    }
  }
}
)cuda";

}  // namespace

absl::StatusOr<KernelSource> EmitAttention(const Piece& piece) {
  const Node& node = *piece.Work()[0];
  const auto* op = node.op.As<AttentionOp>();
  if (op == nullptr) return Decline("needs attention");
  Emitter e(piece, 1);
  const DType dtype = DeclareType(e, node);
  const Dims& q = e.graph().type(node.operands[0]).dims;
  const Dims& v = e.graph().type(node.operands[2]).dims;
  const int64_t heads = q[0] * q[1];
  const auto index = [&](const Index& at, int64_t own_heads) {
    const auto [batch, head] = e.DivMod(at[0], q[1]);
    return Joined({batch, e.DivMod(head, q[1] / own_heads).first},
                  {at.begin() + 1, at.end()});
  };
  for (int i = 0; i < 3; ++i) {
    const Dims& dims = e.graph().type(node.operands[i]).dims;
    Lambda(e, absl::StrCat("load", i), {heads, dims[2], dims[3]}, false,
           [&](const Index& at) {
             Return(e, node.operands[i], index(at, dims[1]));
           });
  }
  Lambda(e, "store_o", {heads, q[2], v[3]}, true, [&](const Index& at) {
    StoreResult(e, node.results[0], index(at, q[1]));
  });
  Lambda(e, "store_lse", {heads, q[2]}, true, [&](const Index& at) {
    StoreResult(e, node.results[1], index(at, q[1]));
  });
  const Lanes scale = e.Evaluate(node.operands[3], {});
  e.Line(absl::StrFormat(
      "Attention<T, %d, %d, %d, %d, %v>(load0, load1, load2, store_o, "
      "store_lse, %s, %s);",
      q[2], v[2], q[3], v[3], op->causal, scale.name,
      Literal(-INFINITY, dtype)));
  return e.Finish(
      {heads * CeilDiv(q[2], kQueryTile) * CeilDiv(v[3], kValueTile), kThreads},
      kAttention);
}

}  // namespace sednn::gpu
