#include "cuda/codegen/epilogue_reductions.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

const Reducer& ReducerOf(const Node& node) {
  return node.op.As<ReduceOp>()->mode->real;
}

int ColumnAxis(const Node& anchor, const TensorType& x) {
  return anchor.op.As<ConvOp>() ? 1 : x.rank() - 1;
}

// Whether a loop applies the result to whole rows before the next anchor, as a
// norm does. A kernel that takes whole rows then does both in one pass.
bool IsAppliedAtOnce(const Graph& graph, const Node& reduction) {
  constexpr ptrdiff_t kMostNodes = 32;
  const int64_t elements = graph.type(reduction.operands[0]).elements();
  std::set<ValueId> statistics = {reduction.results[0]};
  const Node* const end = graph.nodes().data() + graph.nodes().size();
  for (const Node* node = &reduction + 1;
       node < end && node - &reduction < kMostNodes &&
       node->op.kind() != OpKind::kAnchor;
       ++node) {
    if (std::ranges::none_of(node->operands, [&](ValueId id) {
          return statistics.contains(id);
        }))
      continue;
    if (graph.type(node->results[0]).elements() >= elements) return true;
    statistics.insert(node->results[0]);
  }
  return false;
}

}  // namespace

std::optional<ResultFor> ReducesAfter(const Graph& graph, const Node& anchor,
                                      const Node& node) {
  const auto* const op = node.op.As<ReduceOp>();
  const auto* const conv = anchor.op.As<ConvOp>();
  if (op == nullptr || !(conv ? conv->pass != ConvOp::kWgrad
                              : anchor.op.As<MatmulOp>() != nullptr))
    return std::nullopt;
  const TensorType& y = graph.type(anchor.results[0]);
  const TensorType& x = graph.type(node.operands[0]);
  if (AccumulatorType(x.dtype) != kF32 || x.elements() != y.elements())
    return std::nullopt;
  const int64_t results = graph.type(node.results[0]).elements();
  if (results == 1) return conv ? std::nullopt : std::optional(ResultFor::kAll);
  const int64_t columns = y.dims[ColumnAxis(anchor, y)];
  const int axis = ColumnAxis(anchor, x);
  if (axis >= x.rank() || x.dims[axis] != columns) return std::nullopt;
  if (!op->Reduces(axis))
    return results == columns ? std::optional(ResultFor::kColumn)
                              : std::nullopt;
  if (conv || results * columns != x.elements() || IsAppliedAtOnce(graph, node))
    return std::nullopt;
  return ResultFor::kRow;
}

EpilogueReductions::EpilogueReductions(const Graph& graph, const Node& anchor)
    : anchor_(&anchor) {
  const std::set<ValueId> followers = Followers(graph, anchor.results[0]);
  for (const Node& node : graph.nodes()) {
    const std::optional<ResultFor> kind = ReducesAfter(graph, anchor, node);
    if (!kind || !followers.contains(node.operands[0])) continue;
    nodes_.push_back(&node);
    kinds_.push_back(*kind);
  }
}

std::vector<Parts> EpilogueReductions::Place(
    const Graph& graph, int64_t start,
    absl::FunctionRef<int64_t(ResultFor)> count) const {
  std::vector<Parts> all;
  for (size_t n = 0; n < nodes_.size(); ++n) {
    const ValueId result = nodes_[n]->results[0];
    all.push_back({.result = result,
                   .dims = graph.type(result).dims,
                   .count = count(kinds_[n]),
                   .first = RoundUp(start, kFullAlignment) / ByteWidth(kF32)});
    start = all.back().end_bytes();
  }
  return all;
}

void EpilogueReductions::Declare(Emitter& e,
                                 const std::vector<Parts>& parts) const {
  int of_all = 0;
  int of_rows = 0;
  std::vector<std::string> identities;
  std::vector<std::string> combined;
  std::vector<std::string> places;
  for (size_t n = 0; n < nodes_.size(); ++n) {
    const Reducer& reducer = ReducerOf(*nodes_[n]);
    of_all |= int{kinds_[n] == ResultFor::kAll} << n;
    of_rows |= int{kinds_[n] == ResultFor::kRow} << n;
    identities.push_back(Literal(reducer.identity, kF32));
    combined.push_back(absl::StrCat(e.Function(reducer.combine), "(a, b)"));
    places.push_back(absl::StrCat("reinterpret_cast<f32*>(scratch) + ",
                                  e.Size(parts[n].first)));
  }
  ConstantMember(e, "int", "kReductions", nodes_.size());
  ConstantMember(e, "int", "kOfAll", of_all);
  ConstantMember(e, "int", "kOfRows", of_rows);
  if (empty()) identities = combined = places = {"{}"};
  e.Line("DEVICE f32 Identity(int n) const { return ", Choice("n", identities),
         "; }");
  e.Line("DEVICE f32 Combine(int n, f32 a, f32 b) const { return ",
         Choice("n", combined), "; }");
  e.Line("DEVICE f32* PartsOf(int n) const { return ", Choice("n", places),
         "; }");
}

std::string EpilogueReductions::Parameters(int lanes) {
  return absl::StrCat("f32 (*partials)[", lanes, "], bool counts");
}

void EpilogueReductions::Accumulate(Emitter& e,
                                    const FollowerIndices& indices) const {
  const auto column = [&](ValueId id) {
    return indices.at(id)[ColumnAxis(*anchor_, e.graph().type(id))];
  };
  const auto position = [&](ValueId id) {
    return e.Rejoined(
        Offset(indices.at(id), RowMajorStrides(e.graph().type(id).dims)));
  };
  for (size_t n = 0; n < nodes_.size(); ++n) {
    const Reducer& reducer = ReducerOf(*nodes_[n]);
    const ValueId x = nodes_[n]->operands[0];
    const ValueId y = anchor_->results[0];
    // A transpose may have moved the axes.
    if (kinds_[n] == ResultFor::kColumn)
      e.RequireUniform(column(x) == column(y));
    if (kinds_[n] == ResultFor::kRow)
      e.RequireUniform(position(x) == position(y));
    const Lanes term = e.Evaluate(x, indices.at(x));
    const std::string partial = absl::StrCat("partials[", n, "][l]");
    e.Line("EACH_LANE if (counts) ", partial, " = ",
           e.Function(reducer.combine), "(", partial, ", ",
           e.Function(reducer.map), "(", term.at_lane(), "));");
  }
}

}  // namespace sednn::gpu
