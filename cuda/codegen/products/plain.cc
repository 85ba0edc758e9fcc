// Plain products and convolutions, in tiles.

#include "cuda/codegen/lambdas.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/engine.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int kThreads = 256;

constexpr int kProductTile = 64;
constexpr std::string_view kProduct = R"cuda(
// A block computes 64 x 64 results, and a thread 4 x 4 of them. `rows` may narrow
// the rows that a batch stores.
template <class T, class Rows, class A, class B, class Store>
DEVICE void Product(Int M, Int N, Int K, Rows rows, A load_a, B load_b, Store store) {
  const Int row_tiles = (M + 63) / 64, column_tiles = (N + 63) / 64;
  const Int n0 = blockIdx.x % column_tiles * 64;
  const Int m0 = blockIdx.x / column_tiles % row_tiles * 64;
  const Int batch = blockIdx.x / column_tiles / row_tiles;
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  i64 first = 0, end = M;
  rows(batch, first, end);
  if (m0 >= end || m0 + 64 <= first) return;
  __shared__ T a[16][65], b[16][65];
  T sums[4][4] = {}, totals[4][4] = {};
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
    if (K > 1024 && k0 % 1024 == 0) {  // Two levels keep a long sum accurate.
#pragma unroll
      for (int i = 0; i < 16; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4], sums[i / 4][i % 4] = 0;
    }
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const Int m = m0 + y + i / 4 * 16, n = n0 + x + i % 4 * 16;
    if (m >= first && m < end && n < N) store(batch, m, n, totals[i / 4][i % 4] + sums[i / 4][i % 4]);
  }
}
)cuda";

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

// A batch is a group, and one more gives zeros to the rows before them all.
Shape GroupedLambdas(Emitter& e, const Node& node) {
  const Dims& weights = e.graph().type(node.operands[1]).dims;
  const int64_t groups = e.graph().type(node.operands[2]).elements();
  const Shape s = {groups + 1, e.graph().type(node.results[0]).dims[0],
                   weights[2], weights[1]};
  Lambda(e, "offset", {groups}, false,
         [&](const Index& at) { Return(e, node.operands[2], at); });
  e.Open("const auto rows = [&](Int batch, i64& first, i64& end)");
  e.Line("if (batch > 0) first = offset(batch - 1);");
  e.Line("for (Int g = batch; g < ", groups,
         "; ++g) end = min(end, offset(g));");
  e.Close(";");
  const auto group_of = [&](const Affine& batch) {
    e.Line("if (", e.Text(batch), " == 0) return T(0);");
    return e.Declare(e.Text(batch + -1), groups);
  };
  Lambda(e, "load_a", {s.batch, s.m, s.k}, false, [&](const Index& at) {
    group_of(at[0]);
    Return(e, node.operands[0], {at[1], at[2]});
  });
  Lambda(e, "load_b", {s.batch, s.k, s.n}, false, [&](const Index& at) {
    Return(e, node.operands[1],
           {e.DivMod(group_of(at[0]), weights[0]).second, at[1], at[2]});
  });
  Lambda(e, "store", {s.batch, s.m, s.n}, true, [&](const Index& at) {
    StoreResult(e, node.results[0], {at[1], at[2]});
  });
  return s;
}

// A batch is a group. An image is a matrix of pixels by channels, and so are
// its patches, with a column for each tap of each channel.
class ConvLambdas {
 public:
  ConvLambdas(Emitter& e, const Node& node, const ConvOp& op)
      : e_(e),
        op_(op),
        ids_(op.Roles(node.operands[0], node.operands[1], node.results[0])),
        w_(DimsOf(ids_.w)),
        window_(op.window(w_)),
        filters_(w_[0] / op.groups) {}

  Shape Write() {
    if (op_.pass == ConvOp::kWgrad) return FilterGradient();
    const bool forward = op_.pass == ConvOp::kForward;
    const ValueId from = forward ? ids_.x : ids_.y;
    const ValueId to = forward ? ids_.y : ids_.x;
    const Shape s = {op_.groups, Pixels(to), Channels(to),
                     Product(window_.taps) * Channels(from)};
    Lambda(e_, "load_a", {s.batch, s.m, s.k}, false, [&](const Index& at) {
      ReturnPatch(from, to, at[0], at[1], at[2]);
    });
    Lambda(e_, "load_b", {s.batch, s.k, s.n}, false, [&](const Index& at) {
      const auto [tap, channel] = e_.DivMod(at[1], Channels(from));
      Return(e_, ids_.w,
             forward ? Weight(at[0], at[2], channel, tap)
                     : Weight(at[0], channel, at[2], tap));
    });
    Lambda(e_, "store", {s.batch, s.m, s.n}, true, [&](const Index& at) {
      StoreResult(e_, to, Pixel(to, at[1], at[0] * s.n + at[2]));
    });
    return s;
  }

 private:
  Shape FilterGradient() {
    const Shape s = {op_.groups, filters_, Product(w_) / w_[0], Pixels(ids_.y)};
    Lambda(e_, "load_a", {s.batch, s.m, s.k}, false, [&](const Index& at) {
      Return(e_, ids_.y, Pixel(ids_.y, at[2], at[0] * s.m + at[1]));
    });
    Lambda(e_, "load_b", {s.batch, s.k, s.n}, false, [&](const Index& at) {
      ReturnPatch(ids_.x, ids_.y, at[0], at[1], at[2]);
    });
    Lambda(e_, "store", {s.batch, s.m, s.n}, true, [&](const Index& at) {
      const auto [tap, channel] = e_.DivMod(at[2], w_[1]);
      StoreResult(e_, ids_.w, Weight(at[0], at[1], channel, tap));
    });
    return s;
  }

  const Dims& DimsOf(ValueId id) const { return e_.graph().type(id).dims; }
  int64_t Pixels(ValueId image) const {
    return Product(DimsOf(image)) / DimsOf(image)[1];
  }
  int64_t Channels(ValueId image) const {
    return DimsOf(image)[1] / op_.groups;
  }

  Index Pixel(ValueId image, const Affine& position, const Affine& channel) {
    Dims positions = DimsOf(image);
    positions[1] = 1;
    Index index = e_.Split(position, positions);
    index[1] = channel;
    return index;
  }

  Index Weight(const Affine& group, const Affine& filter, const Affine& channel,
               const Affine& tap) {
    return Joined({group * filters_ + filter, channel},
                  e_.Split(tap, window_.taps));
  }

  // An element of the patch of `from` that a pixel of `to` meets.
  void ReturnPatch(ValueId from, ValueId to, const Affine& group,
                   const Affine& position, const Affine& column) {
    const auto [tap, channel] = e_.DivMod(column, Channels(from));
    const Index center = Pixel(to, position, group * Channels(from) + channel);
    const Index taps = e_.Split(tap, window_.taps);
    const auto [source, inside] =
        op_.pass == ConvOp::kDgrad
            ? e_.TapBack(window_, DimsOf(from), center, taps)
            : e_.Tap(window_, DimsOf(from), center, taps);
    e_.Line("if (!(", inside, ")) return T(0);");
    Return(e_, from, source);
  }

  Emitter& e_;
  const ConvOp& op_;
  ConvTensors<ValueId> ids_;
  Dims w_;
  Window window_;
  int64_t filters_;  // Of a group.
};

}  // namespace

absl::StatusOr<KernelSource> EmitProduct(const Piece& piece) {
  const Node& node = piece.Head();
  const auto* conv = node.op.As<ConvOp>();
  const bool grouped = node.op.As<GroupedMatmulOp>() != nullptr;
  if (conv == nullptr && !grouped && !node.op.As<MatmulOp>()) {
    return Decline("needs a product or a convolution");
  }
  Emitter e(piece, 1);
  e.Line("using T = ", ComputeType(e.graph().type(node.operands[0]).dtype),
         ";");
  if (!grouped) e.Line("const auto rows = [](Int, i64&, i64&) {};");
  const Shape s = conv      ? ConvLambdas(e, node, *conv).Write()
                  : grouped ? GroupedLambdas(e, node)
                            : MatmulLambdas(e, node);
  std::string sizes;
  for (const int64_t size : {s.m, s.n, s.k})
    absl::StrAppend(&sizes, e.Size(size), ", ");
  e.Line("Product<T>(", sizes, "rows, load_a, load_b, store);");
  return e.Finish(
      {s.batch * CeilDiv(s.m, kProductTile) * CeilDiv(s.n, kProductTile),
       kThreads},
      kProduct);
}

}  // namespace sednn::gpu
