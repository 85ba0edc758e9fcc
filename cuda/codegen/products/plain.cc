// Writes the problem for cuda/device/products/plain.cuh: a product or a
// convolution of any type and stride, with pointwise ops after it.
#include "cuda/codegen/methods.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/piece/anchor_view.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// As that kernel has them.
constexpr int kThreads = 256;
constexpr int kTile = 64;

// The problem as `batch` products of [m, k] by [k, n].
struct Shape {
  int64_t batch, m, n, k;
};

Shape MatmulMethods(Emitter& e, const Node& node) {
  const Dims& c = e.graph().type(node.results[0]).dims;
  const Dims batch(c.begin(), c.end() - 2);
  const Shape s = {Product(batch), c.end()[-2], c.back(),
                   e.graph().type(node.operands[0]).dims.back()};
  const auto index = [&](const Index& at) {
    return Joined(e.Split(at[0], batch), {at[1], at[2]});
  };
  Method(e, "LoadA", {s.batch, s.m, s.k}, false,
         [&](const Index& at) { Return(e, node.operands[0], index(at)); });
  Method(e, "LoadB", {s.batch, s.k, s.n}, false,
         [&](const Index& at) { Return(e, node.operands[1], index(at)); });
  Method(e, "StoreResult", {s.batch, s.m, s.n}, true,
         [&](const Index& at) { StoreResult(e, node.results[0], index(at)); });
  return s;
}

// A batch is a group, and one more gives zeros to the rows before them all.
Shape GroupedMethods(Emitter& e, const Node& node) {
  const Dims& weights = e.graph().type(node.operands[1]).dims;
  const int64_t groups = e.graph().type(node.operands[2]).elements();
  const Shape s = {groups + 1, e.graph().type(node.results[0]).dims[0],
                   weights[2], weights[1]};
  Method(e, "Offset", {groups}, false,
         [&](const Index& at) { Return(e, node.operands[2], at); });
  SizeMethod(e, "groups", groups);
  const auto group_of = [&](const Affine& batch) {
    e.Line("if (", e.Text(batch), " == 0) return T(0);");
    return e.Declare(e.Text(batch + -1), groups);
  };
  Method(e, "LoadA", {s.batch, s.m, s.k}, false, [&](const Index& at) {
    group_of(at[0]);
    Return(e, node.operands[0], {at[1], at[2]});
  });
  Method(e, "LoadB", {s.batch, s.k, s.n}, false, [&](const Index& at) {
    Return(e, node.operands[1],
           {e.DivMod(group_of(at[0]), weights[0]).second, at[1], at[2]});
  });
  Method(e, "StoreResult", {s.batch, s.m, s.n}, true, [&](const Index& at) {
    StoreResult(e, node.results[0], {at[1], at[2]});
  });
  return s;
}

// A batch is a group. An image is a matrix of pixels by channels, and so are
// its patches, with a column for each tap of each channel.
class ConvMethods {
 public:
  ConvMethods(Emitter& e, const Node& node, const ConvOp& op)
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
    Method(e_, "LoadA", {s.batch, s.m, s.k}, false, [&](const Index& at) {
      ReturnPatch(from, to, at[0], at[1], at[2]);
    });
    Method(e_, "LoadB", {s.batch, s.k, s.n}, false, [&](const Index& at) {
      const auto [tap, channel] = e_.DivMod(at[1], Channels(from));
      Return(e_, ids_.w,
             forward ? Weight(at[0], at[2], channel, tap)
                     : Weight(at[0], channel, at[2], tap));
    });
    Method(e_, "StoreResult", {s.batch, s.m, s.n}, true, [&](const Index& at) {
      StoreResult(e_, to, Pixel(to, at[1], at[0] * s.n + at[2]));
    });
    return s;
  }

 private:
  Shape FilterGradient() {
    const Shape s = {op_.groups, filters_, Product(w_) / w_[0], Pixels(ids_.y)};
    Method(e_, "LoadA", {s.batch, s.m, s.k}, false, [&](const Index& at) {
      Return(e_, ids_.y, Pixel(ids_.y, at[2], at[0] * s.m + at[1]));
    });
    Method(e_, "LoadB", {s.batch, s.k, s.n}, false, [&](const Index& at) {
      ReturnPatch(ids_.x, ids_.y, at[0], at[1], at[2]);
    });
    Method(e_, "StoreResult", {s.batch, s.m, s.n}, true, [&](const Index& at) {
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

bool IsProduct(const Op& op) {
  return op.As<ConvOp>() || op.As<MatmulOp>() || op.As<GroupedMatmulOp>();
}

class PlainProductScheme final : public Scheme {
 public:
  PlainProductScheme() : Scheme(SchemeId::kProduct, {}) {}

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    return IsProduct(piece.Head().op) ? std::optional(PlanWith())
                                      : std::nullopt;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan&) const override {
    const Node& node = piece.Head();
    if (!IsProduct(node.op)) return Decline("needs a product or a convolution");
    ASSIGN_OR_RETURN(const AnchorView view, AnchorView::Of(piece));
    RETURN_IF_ERROR(view.AsChain().status());
    const auto* conv = node.op.As<ConvOp>();
    const bool grouped = node.op.As<GroupedMatmulOp>() != nullptr;
    Emitter e(piece, 1);
    e.Include("products/plain.cuh");
    e.Line("using T = ", ComputeType(e.graph().type(node.operands[0]).dtype),
           ";");
    ConstantMember(e, "bool", "kGrouped", grouped);
    const Shape s = conv      ? ConvMethods(e, node, *conv).Write()
                    : grouped ? GroupedMethods(e, node)
                              : MatmulMethods(e, node);
    SizeMethod(e, "rows", s.m);
    SizeMethod(e, "columns", s.n);
    SizeMethod(e, "depth", s.k);
    return Alone(e.FinishProblem(
        "PlainProduct",
        {s.batch * CeilDiv(s.m, kTile) * CeilDiv(s.n, kTile), kThreads}));
  }
};

}  // namespace

std::unique_ptr<Scheme> MakePlainProductScheme() {
  return std::make_unique<PlainProductScheme>();
}

}  // namespace sednn::gpu
