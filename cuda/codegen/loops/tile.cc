// A block takes a square tile. One side runs along the outputs' memory, and the
// other along that of the values that cross it. Those are computed along their
// own side, and read back from shared memory along the other.
#include <algorithm>
#include <ranges>
#include <set>

#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxLanes = 8;
constexpr int64_t kLeastSide = 16;
constexpr int64_t kMaxSharedBytes = 48 << 10;

// Those that the value would have if it lay as the memory behind it does.
std::optional<Dims> StridesOf(const Piece& piece, ValueId id) {
  if (const int operand = piece.OperandOf(id); operand != kNone)
    return piece.port(operand).strides;
  const Graph& graph = piece.graph;
  const Dims& dims = graph.type(id).dims;
  const Node& node = *graph.producer(id);
  if (node.op.As<TransposeOp>() || node.op.As<ReshapeOp>()) {
    const std::optional<Dims> before = StridesOf(piece, node.operands[0]);
    if (!before) return std::nullopt;
    if (const auto* transpose = node.op.As<TransposeOp>())
      return Permute(*before, transpose->order);
    return ReshapeStrides(graph.type(node.operands[0]).dims, *before, dims);
  }
  const auto whole = std::ranges::find(
      node.operands, dims,
      [&](ValueId operand) { return graph.type(operand).dims; });
  if (node.op.kind() != OpKind::kPointwise || whole == node.operands.end())
    return std::nullopt;
  return StridesOf(piece, *whole);
}

// The axes that are longer than 1, from the innermost in memory. Empty if the
// value has no memory behind it, or none that is contiguous.
Dims InnerFirst(const Piece& piece, ValueId id) {
  const std::optional<Dims> strides = StridesOf(piece, id);
  if (!strides) return {};
  const Dims& dims = piece.graph.type(id).dims;
  Dims order = OrderOf(dims, *strides);
  std::erase_if(order, [&](int64_t axis) {
    return (*strides)[axis] == 0 || dims[axis] == 1;
  });
  std::ranges::reverse(order);
  return !order.empty() && (*strides)[order[0]] == 1 ? order : Dims();
}

// The inputs and views that the outputs take element by element.
std::set<ValueId> Sources(const Graph& graph, const Dims& dims) {
  std::set<ValueId> reached;
  for (const Port& output : graph.outputs()) reached.insert(output.value);
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (node.op.kind() != OpKind::kPointwise ||
        reached.erase(node.results[0]) == 0)
      continue;
    for (const ValueId id : node.operands) {
      if (graph.type(id).dims == dims) reached.insert(id);
    }
  }
  return reached;
}

class TileWriter {
 public:
  TileWriter(const Piece& piece, int lanes)
      : e_(piece, lanes),
        dims_(piece.graph.outputs().back().type.dims),
        side_(std::max(8 * lanes, 32)) {}

  absl::StatusOr<KernelSource> Emit() {
    const Graph& graph = e_.graph();
    const Dims of_outputs =
        InnerFirst(e_.piece(), graph.outputs().back().value);
    Dims of_crossing;
    std::vector<ValueId> crossing;
    int64_t bytes = 0;
    for (const ValueId id : Sources(graph, dims_)) {
      const Dims order = InnerFirst(e_.piece(), id);
      if (order.empty() || of_outputs.empty() || order[0] == of_outputs[0])
        continue;
      if (crossing.empty()) of_crossing = order;
      if (order[0] != of_crossing[0]) continue;
      crossing.push_back(id);
      bytes += side_ * (side_ + 1) *
               ByteWidth(AccumulatorType(graph.type(id).dtype));
    }
    if (crossing.empty()) return Decline("transposes nothing");
    if (bytes > kMaxSharedBytes) return Decline("transposes too much");

    Dims rest = dims_;
    sides_[0] = TakeSide(of_outputs, of_crossing[0], rest);
    sides_[1] = TakeSide(of_crossing, of_outputs[0], rest);
    Dims tiles = {Product(rest)};
    for (const Side& side : sides_) {
      const int64_t length = Product(side.dims);
      if (length < kLeastSide || length % e_.lanes() != 0)
        return Decline("a side of %d does not suit tiles", length);
      tiles.push_back(CeilDiv(length, side_));
    }
    const Index tile =
        e_.Split(e_.Declare("blockIdx.x", Product(tiles)), tiles, {0, 2, 1});
    base_ = e_.Split(tile[0], rest);
    for (int i = 0; i < 2; ++i) sides_[i].start = tile[1 + i] * side_;

    for (const ValueId id : crossing) {
      e_.Line("__shared__ ", ComputeType(graph.type(id).dtype), " tile", id,
              "[", side_, "][", side_ + 1, "];");
    }
    ForEachVector(1, [&](const Index& index, const std::string& cell) {
      for (const ValueId id : crossing) {
        const Lanes value = e_.EvaluateAnyLanes(id, index);
        e_.Line("EACH_LANE tile", id, cell, " = ", value.at_lane(), ";");
      }
    });
    e_.Line("__syncthreads();");
    ForEachVector(0, [&](const Index& index, const std::string& cell) {
      for (const ValueId id : crossing) {
        const Lanes value =
            e_.Accumulator(graph.type(id).dtype, e_.lanes() > 1, 0);
        e_.Assign(value, absl::StrCat("tile", id, cell));
        e_.RememberEachLane(id, index, value);
      }
      for (const Port& output : graph.outputs())
        e_.Store(output, index, e_.EvaluateAnyLanes(output.value, index));
    });
    return e_.Finish({Product(tiles), kThreads});
  }

 private:
  struct Side {
    Dims dims;  // 1 on the axes that it does not have.
    Dims order;
    Affine start;
  };

  // Takes axes out of `rest` until little of the last tile is wasted.
  Side TakeSide(const Dims& inner_first, int64_t stop, Dims& rest) const {
    Side side = {Dims(dims_.size(), 1)};
    for (const int64_t axis : inner_first) {
      const int64_t length = Product(side.dims);
      if (axis == stop || rest[axis] == 1 || length % side_ == 0 ||
          length > 16 * side_)
        break;
      std::swap(side.dims[axis], rest[axis]);
      side.order.insert(side.order.begin(), axis);
    }
    return side;
  }

  // Calls `emit` for this thread's share of the tile, with its lanes along a
  // side.
  void ForEachVector(
      int along,
      absl::FunctionRef<void(const Index&, const std::string&)> emit) {
    const int width = side_ / e_.lanes();
    const int height = kThreads / width;
    const Affine x = e_.Declare(absl::StrCat("threadIdx.x % ", width), width);
    const Affine y = e_.Declare(absl::StrCat("threadIdx.x / ", width), height);
    for (int first = 0; first < side_; first += height) {
      Affine cell[2];
      cell[along] = x * e_.lanes() + e_.lane();
      cell[1 - along] = y + first;
      std::string inside[2];
      for (int i = 0; i < 2; ++i)
        inside[i] =
            e_.Within(sides_[i].start + cell[i], 0, Product(sides_[i].dims));
      e_.Open(absl::StrCat("if (", inside[0], " && ", inside[1], ")"));
      Index index = base_;
      for (int i = 0; i < 2; ++i) {
        index = Sum(index, e_.Split(sides_[i].start + cell[i], sides_[i].dims,
                                    sides_[i].order));
      }
      emit(index,
           absl::StrCat("[", e_.Text(cell[0]), "][", e_.Text(cell[1]), "]"));
      e_.Close();
    }
  }

  Emitter e_;
  Dims dims_;
  int side_;
  Side sides_[2];  // That of the outputs, and that of what crosses them.
  Index base_;
};

class TileScheme final : public Scheme {
 public:
  TileScheme() : Scheme(SchemeId::kTiles, {kLanesKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    if (!IsLoop(piece) || RowLength(piece) > 0 ||
        piece.graph.outputs().back().type.elements() < kLargeTensor)
      return std::vector<Plan>();
    return WidestPlan(piece);
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    const int lanes = kLanesKnob.In(plan);
    if (lanes > kMaxLanes || !Reductions(piece).empty())
      return Decline("does not suit tiles");
    for (const Port& output : piece.graph.outputs()) {
      if (output.type.dims != piece.graph.outputs().back().type.dims)
        return Decline("the outputs differ in shape");
    }
    return Alone(TileWriter(piece, lanes).Emit());
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeTileScheme() {
  return std::make_unique<TileScheme>();
}

}  // namespace sednn::gpu
