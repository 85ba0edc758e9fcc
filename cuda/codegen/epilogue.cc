#include "cuda/codegen/epilogue.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

bool KeepsElements(const Op& op) {
  return op.kind() == OpKind::kPointwise || op.As<ReshapeOp>() ||
         op.As<TransposeOp>();
}

// The value whose elements the node's result has, among those that `follow`.
std::optional<ValueId> Followed(const Graph& graph, const Node& node,
                                absl::FunctionRef<bool(ValueId)> follows) {
  if (!KeepsElements(node.op)) return RotatedBy(graph, node, follows);
  const auto found = std::ranges::find_if(node.operands, follows);
  return found == node.operands.end() ? std::nullopt : std::optional(*found);
}

double InstructionsOf(const Graph& graph, const Node& node) {
  const auto* const op = node.op.As<PointwiseOp>();
  if (op == nullptr) return node.op.As<ConvertOp>() ? 1.5 : 0;
  const DType dtype = graph.type(node.operands.back()).dtype;
  const std::string_view text = op->FormulaFor(dtype).text();
  const auto calls = [&](std::string_view name) {
    return absl::StrContains(text, name);
  };
  if (calls("Philox")) return 80;
  if (std::ranges::any_of(std::array{"exp", "log", "tan", "Cdf", "pow", "erf"},
                          calls))
    return 16;
  if (calls("Sigmoid")) return 8;
  return IsFloat(dtype) ? 1.5 : 3;
}

}  // namespace

bool FusesAfter(const Graph& graph, const Node& anchor, const Node& node) {
  const TensorType& result = graph.type(node.results[0]);
  return (KeepsElements(node.op) || node.op.As<IotaOp>()) &&
         result.dtype != kF64 &&
         result.elements() <= graph.type(anchor.results[0]).elements();
}

std::set<ValueId> Followers(const Graph& graph, ValueId result) {
  std::set<ValueId> followers = {result};
  const auto follows = [&](ValueId id) { return followers.contains(id); };
  for (const Node& node : graph.nodes()) {
    if (Followed(graph, node, follows) &&
        graph.type(node.results[0]).elements() == graph.type(result).elements())
      followers.insert(node.results[0]);
  }
  return followers;
}

absl::Status CheckFollowers(const Piece& piece,
                            const std::vector<const Node*>& others) {
  std::set<ValueId> all;
  for (const Node* node : piece.Work()) {
    if (node->op.kind() == OpKind::kAnchor ||
        std::ranges::count(others, node) > 0)
      all.merge(Followers(piece.graph, node->results[0]));
  }
  for (const Port& output : piece.graph.outputs()) {
    if (!all.contains(output.value))
      return Decline("does not fuse %s after %s",
                     piece.graph.producer(output.value)->op.name(),
                     piece.Head().op.name());
  }
  return absl::OkStatus();
}

double EpilogueInstructions(const Graph& graph, ValueId result) {
  const int64_t elements = graph.type(result).elements();
  const std::set<ValueId> followers = Followers(graph, result);
  std::vector<ValueId> pending;
  for (const Port& output : graph.outputs()) {
    if (followers.contains(output.value)) pending.push_back(output.value);
  }
  double count = 1.5 + static_cast<double>(pending.size());
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    const Node* const node = graph.producer(id);
    if (node == nullptr || node->op.kind() == OpKind::kAnchor ||
        graph.type(id).elements() < elements || !seen.insert(id).second)
      continue;
    count += InstructionsOf(graph, *node);
    pending.insert(pending.end(), node->operands.begin(), node->operands.end());
  }
  return count;
}

// The emitter works from an output back, and could not tell that it has come to
// the same element again. So indices are carried forward here.
void FinishMethod(Emitter& e, Signature signature,
                  const std::vector<ValueId>& results,
                  absl::FunctionRef<Index(const Index&)> locate,
                  absl::FunctionRef<void(const FollowerIndices&)> more,
                  const std::optional<NeighbourSums>& neighbours) {
  const Graph& graph = e.graph();
  signature.after =
      absl::StrCat("const f32 (*sums)[", signature.lanes, "]",
                   signature.after.empty() ? "" : ", ", signature.after);
  e.ForbidSerialReductions();
  Method(e, signature, [&](const Index& at) {
    const Index index = locate(at);
    FollowerIndices indices;
    std::vector<std::pair<ValueId, ValueId>> views;  // With their operands.
    for (const ValueId id : results) {
      const bool varies = e.lanes() > 1;
      e.Remember(id, index,
                 {absl::StrCat("sums[", indices.size(), varies ? "]" : "][0]"),
                  varies});
      indices[id] = index;
    }
    for (const Node& node : graph.nodes()) {
      const std::optional<ValueId> known = Followed(
          graph, node, [&](ValueId id) { return indices.contains(id); });
      if (!known) continue;
      const ValueId id = node.results[0];
      const Index& before = indices[*known];
      const auto* const transpose = node.op.As<TransposeOp>();
      indices[id] = transpose ? Permute(before, transpose->order)
                              : e.Reshaped(before, graph.type(*known).dims,
                                           graph.type(id).dims);
      if (node.op.kind() == OpKind::kView) views.emplace_back(id, *known);
    }
    if (neighbours) e.Intercept(ReadsRotations(indices, results, *neighbours));
    for (const auto& [view, operand] : views)
      e.Remember(view, indices[view], e.Evaluate(operand, indices[operand]));
    // All is computed before any is stored, so that the loads start together.
    for (const bool stores : {false, true}) {
      for (const Port& output : graph.outputs()) {
        if (!indices.contains(output.value)) continue;
        const Lanes value = e.Evaluate(output.value, indices[output.value]);
        if (stores) e.Store(output, indices[output.value], value);
      }
    }
    more(indices);
    e.Intercept(nullptr);
  });
}

absl::StatusOr<KernelSource> EmitCombineParts(
    const Piece& piece, const Parts& parts,
    absl::FunctionRef<Index(Emitter&, const Index&)> locate) {
  constexpr int kThreads = 128;
  const int64_t elements = Product(parts.dims);
  const int team = parts.count > 256 && elements < 4096 ? 32
                   : parts.count > 16                   ? 8
                                                        : 1;
  Emitter e(piece, 1);
  e.Include("parts.cuh");
  ConstantMember(e, "int", "kPartLanes", parts.lanes);
  ConstantMember(e, "int", "kTeam", team);
  SizeMethod(e, "elements", elements);
  SizeMethod(e, "parts", parts.count);
  SizeMethod(e, "first", parts.first);
  std::string identity = "0";
  std::string combine = "a + b";
  std::string total = "x";
  const Node& node = *piece.graph.producer(parts.result);
  if (const auto* const op = node.op.As<ReduceOp>()) {
    const Reducer& reducer = op->mode->real;
    identity = Literal(reducer.identity, kF32);
    combine = absl::StrCat(e.Function(reducer.combine), "(a, b)");
    total = e.Reduced(reducer, kF32, "x",
                      piece.graph.type(node.operands[0]).elements() / elements);
  }
  e.Line("DEVICE f32 Identity() const { return ", identity, "; }");
  e.Line("DEVICE f32 Combine(f32 a, f32 b) const { return ", combine, "; }");
  e.Line("DEVICE f32 Total(f32 x) const { return ", total, "; }");
  FinishMethod(
      e, {.name = "Finish", .extents = {elements}, .lanes = parts.lanes},
      {parts.result},
      [&](const Index& at) { return locate(e, e.Split(at[0], parts.dims)); });
  return e.FinishProblem(
      "CombineParts",
      {.blocks = CeilDiv(elements / parts.lanes * team, kThreads),
       .threads_per_block = kThreads,
       .overlaps = true},
      parts.end_bytes());
}

}  // namespace sednn::gpu
