// Tiled products and attention. A template does the tiling, and reaches its
// operands through lambdas that the emitter writes.
#include <functional>

#include "absl/strings/str_join.h"
#include "cuda/codegen/schemes.h"
#include "dnn/compiler/engine.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int kThreads = 256;

constexpr int kProductTile = 64;
constexpr std::string_view kProduct = R"cuda(
// A block computes 64 x 64 results, and a thread 4 x 4 of them.
template <class T, Int M, Int N, Int K, class A, class B, class Store>
DEVICE void Product(A load_a, B load_b, Store store) {
  constexpr Int kRowTiles = (M + 63) / 64, kColumnTiles = (N + 63) / 64;
  const Int n0 = blockIdx.x % kColumnTiles * 64;
  const Int m0 = blockIdx.x / kColumnTiles % kRowTiles * 64;
  const Int batch = blockIdx.x / kColumnTiles / kRowTiles;
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  __shared__ T a[16][65], b[16][65];
  T sums[4][4] = {};
  for (Int k0 = 0; k0 < K; k0 += 16) {
#pragma unroll 1
    for (int i = y; i < 64; i += 16) {
      const Int k = k0 + x;
      a[x][i] = k < K && m0 + i < M ? load_a(batch, m0 + i, k) : T(0);
      b[x][i] = k < K && n0 + i < N ? load_b(batch, k, n0 + i) : T(0);
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < 16; ++k) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        sums[i / 4][i % 4] += a[k][y + i / 4 * 16] * b[k][x + i % 4 * 16];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const Int m = m0 + y + i / 4 * 16, n = n0 + x + i % 4 * 16;
    if (m < M && n < N) store(batch, m, n, sums[i / 4][i % 4]);
  }
}
)cuda";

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

// Writes a lambda whose parameters are indices below `extents`, and then
// `result` if it has one.
void Lambda(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, const std::function<void(const Index&)>& body) {
  std::vector<std::string> parameters;
  Index at;
  for (const int64_t extent : extents) {
    const std::string parameter = e.NewName("i");
    parameters.push_back("Int " + parameter);
    at.push_back(e.Existing(parameter, extent));
  }
  if (takes_result) parameters.emplace_back("T result");
  e.Open(absl::StrCat("const auto ", name, " = [&](",
                      absl::StrJoin(parameters, ", "), ")"));
  body(at);
  e.Close(";");
}

void Return(Emitter& e, ValueId id, const Index& index) {
  const Lanes value =
      e.Evaluate(id, Broadcasted(index, e.graph().type(id).dims));
  e.Line("return ", value.name, ";");
}

// Stores the outputs that follow from `result`, which is the value `id`.
void StoreResult(Emitter& e, ValueId id, const Index& index) {
  e.Remember(id, index, {"result"});
  for (const Port& output : e.graph().outputs()) {
    if (output.type.rank() == std::ssize(index)) e.Store(output, index);
  }
}

Index Joined(Index index, const Index& more) {
  index.insert(index.end(), more.begin(), more.end());
  return index;
}

// The problem as `batch` products of [m, k] by [k, n].
struct Shape {
  int64_t batch, m, n, k;
};

Shape MatmulLambdas(Emitter& e, const Node& node) {
  const Dims& c = e.graph().type(node.results[0]).dims;
  const Dims batch(c.begin(), c.end() - 2);
  const Shape s = {Product(batch), c.end()[-2], c.back(),
                   e.graph().type(node.operands[0]).dims.back()};
  const auto index = [&](const Index& at) {
    return Joined(e.Split(at[0], batch), {at[1], at[2]});
  };
  Lambda(e, "load_a", {s.batch, s.m, s.k}, false,
         [&](const Index& at) { Return(e, node.operands[0], index(at)); });
  Lambda(e, "load_b", {s.batch, s.k, s.n}, false,
         [&](const Index& at) { Return(e, node.operands[1], index(at)); });
  Lambda(e, "store", {s.batch, s.m, s.n}, true,
         [&](const Index& at) { StoreResult(e, node.results[0], index(at)); });
  return s;
}

// A batch is a group, a row a window position, and the depth taps by channels.
Shape ConvLambdas(Emitter& e, const Node& node, const ConvOp& op) {
  const Dims& x = e.graph().type(node.operands[0]).dims;
  const Dims& w = e.graph().type(node.operands[1]).dims;
  Dims positions = e.graph().type(node.results[0]).dims;
  positions[1] = 1;
  const Shape s = {op.groups, Product(positions), w[0] / op.groups,
                   Product(w) / w[0]};
  const auto pixel = [&](const Affine& position, const Affine& channel) {
    Index index = e.Split(position, positions);
    index[1] = channel;
    return index;
  };
  Lambda(e, "load_a", {s.batch, s.m, s.k}, false, [&](const Index& at) {
    const auto [tap, channel] = e.DivMod(at[2], w[1]);
    const Index center = pixel(at[1], at[0] * w[1] + channel);
    const auto [source, inside] =
        e.Tap(x, center, e.Split(tap, Spatial(w)), op);
    e.Line("if (!(", inside, ")) return T(0);");
    Return(e, node.operands[0], source);
  });
  Lambda(e, "load_b", {s.batch, s.k, s.n}, false, [&](const Index& at) {
    const auto [tap, channel] = e.DivMod(at[1], w[1]);
    Return(e, node.operands[1],
           Joined({at[0] * s.n + at[2], channel}, e.Split(tap, Spatial(w))));
  });
  Lambda(e, "store", {s.batch, s.m, s.n}, true, [&](const Index& at) {
    StoreResult(e, node.results[0], pixel(at[1], at[0] * s.n + at[2]));
  });
  return s;
}

DType DeclareType(Emitter& e, const Node& node) {
  const DType dtype = e.graph().type(node.results[0]).dtype;
  e.Line("using T = ", ComputeType(dtype), ";");
  return dtype;
}

}  // namespace

absl::StatusOr<KernelSource> EmitProduct(const Piece& piece) {
  const Node& node = *piece.Work()[0];
  const auto* conv = node.op.As<ConvOp>();
  if (conv == nullptr && !node.op.As<MatmulOp>()) {
    return Decline("needs a matmul or a convolution");
  }
  Emitter e(piece, 1);
  DeclareType(e, node);
  const Shape s = conv ? ConvLambdas(e, node, *conv) : MatmulLambdas(e, node);
  e.Line("Product<T, ", s.m, ", ", s.n, ", ", s.k, ">(load_a, load_b, store);");
  return e.Finish(
      {s.batch * CeilDiv(s.m, kProductTile) * CeilDiv(s.n, kProductTile),
       kThreads},
      kProduct);
}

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
