#include "dnn/compiler/layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

int Alignment(const Layout& layout, ValueId id, DType dtype) {
  const Placement& place = layout.placements[id];
  const int width = ByteWidth(dtype);
  const int base =
      layout.ports.contains(place.base)
          ? std::clamp(layout.port_alignment, width, kFullAlignment)
          : kFullAlignment;
  return static_cast<int>(std::gcd(place.offset * width, base));
}

// Whether the few nodes that follow from `target` all come before `writer`, and
// none of them is `late`. Overwriting it there then hinders no fusion.
bool IsDoneWith(const Graph& graph, ValueId target, NodeId writer,
                const std::set<NodeId>& late) {
  constexpr size_t kMostFollowers = 48;
  std::set<NodeId> followers;
  std::vector<ValueId> pending = {target};
  while (!pending.empty()) {
    const ValueInfo& value = graph.value(pending.back());
    pending.pop_back();
    for (const NodeId user : value.users) {
      if (user > writer || late.contains(user)) return false;
      if (followers.insert(user).second)
        std::ranges::copy(graph.nodes()[user].results,
                          std::back_inserter(pending));
    }
    if (followers.size() > kMostFollowers) return false;
  }
  return true;
}

// The graph's order, but a node that only feeds an aliased output goes last if
// what it will overwrite may still be needed.
std::vector<NodeId> ExecutionOrder(const Graph& graph) {
  std::map<NodeId, ValueId> targets;  // By such a node.
  for (const Port& output : graph.outputs()) {
    const ValueInfo& value = graph.value(output.value);
    if (output.aliases != kNone && value.producer != kNone &&
        value.users.empty() &&
        graph.nodes()[value.producer].results.size() == 1) {
      targets.try_emplace(value.producer, graph.inputs()[output.aliases].value);
    }
  }
  std::set<NodeId> late;
  for (const auto& [writer, target] : targets) {
    if (!IsDoneWith(graph, target, writer, late)) late.insert(writer);
  }
  std::vector<NodeId> order(graph.nodes().size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order,
                                [&](NodeId id) { return !late.contains(id); });
  return order;
}

// Whether `result` may be put where `target` lies: every other reader comes
// first, and its own node reads only the elements that it writes.
bool CanOverwrite(const Graph& graph, const std::vector<int>& position,
                  ValueId result, ValueId target) {
  const NodeId writer = graph.value(result).producer;
  if (graph.nodes()[writer].op.kind() == OpKind::kView) return false;
  std::vector<ValueId> names = {target};  // The target and its views.
  for (size_t i = 0; i < names.size(); ++i) {
    const ValueInfo& value = graph.value(names[i]);
    if (value.is_output) return false;
    for (const NodeId user : value.users) {
      const Node& node = graph.nodes()[user];
      if (node.op.kind() == OpKind::kView) {
        names.push_back(node.results[0]);
      } else if (user == writer ? i > 0 || !WorksInPlace(node, result, target)
                                : position[user] > position[writer]) {
        return false;
      }
    }
  }
  return true;
}

std::vector<bool> NodesAtBind(const Layout& layout) {
  const Graph& graph = layout.graph;
  const std::vector<bool> fixed = FixedValues(graph);
  std::vector<bool> at_bind(graph.nodes().size());
  // Work on weights is done once. Work on constants alone is done where it is
  // used, since that is often cheaper than reading its result.
  for (NodeId id = 0; id < std::ssize(at_bind); ++id) {
    const Node& node = graph.nodes()[id];
    at_bind[id] = fixed[node.results[0]] &&
                  !layout.ports.contains(node.results[0]) &&
                  std::ranges::any_of(node.operands, [&](ValueId operand) {
                    const NodeId producer = graph.value(operand).producer;
                    return producer == kNone || at_bind[producer];
                  });
  }
  for (NodeId id = static_cast<int>(at_bind.size()) - 1; id >= 0; --id) {
    for (const ValueId operand : graph.nodes()[id].operands) {
      const NodeId producer = graph.value(operand).producer;
      if (at_bind[id] && producer != kNone) at_bind[producer] = true;
    }
  }
  return at_bind;
}

// Computed values of which a padded copy is made, each with its strides.
using Paddings = std::map<ValueId, Dims>;

class Placer {
 public:
  // All readers of a value in `paddings` take the copy, so that only that is
  // stored. `Run` adds the values that it finds.
  Placer(const Graph& graph, int port_alignment, const LayoutWishes& wishes,
         Paddings& paddings)
      : graph_(graph), wishes_(wishes), paddings_(paddings), rewriter_(graph) {
    layout_.port_alignment = port_alignment;
  }

  absl::StatusOr<Layout> Run() && {
    for (int i = 0; i < std::ssize(graph_.inputs()); ++i) {
      const Port& input = graph_.inputs()[i];
      Own(rewriter_[input.value], input.strides, i);
    }
    const std::vector<NodeId> order = ExecutionOrder(graph_);
    PinOutputs(order);
    for (const NodeId id : order) {
      Place(graph_.nodes()[id]);
      RETURN_IF_ERROR(rewriter_.builder().status());
    }
    const std::vector<Value> outputs = DeliverOutputs();
    ASSIGN_OR_RETURN(layout_.graph, std::move(rewriter_).Finish(outputs));

    for (const Port& output : layout_.graph.outputs()) {
      if (output.aliases != kNone && layout_.graph.producer(output.value)) {
        layout_.overwriters[layout_.graph.inputs()[output.aliases].value] =
            output.value;
      }
    }
    layout_.at_bind = NodesAtBind(layout_);
    return std::move(layout_);
  }

 private:
  // A wish that a value be written straight into an output's memory.
  struct Pin {
    int port;
    Dims strides;
  };

  int PortOfOutput(size_t output) const {
    return static_cast<int>(graph_.inputs().size() + output);
  }

  void PinOutputs(const std::vector<NodeId>& order) {
    const std::vector<bool> fixed = FixedValues(graph_);
    std::vector<int> position(order.size());
    for (int i = 0; i < std::ssize(order); ++i) position[order[i]] = i;
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Port& output = graph_.outputs()[i];
      ValueId id = output.value;
      const Node* node = graph_.producer(id);
      if (node == nullptr || fixed[id] ||
          (output.aliases != kNone &&
           !CanOverwrite(graph_, position, id,
                         graph_.inputs()[output.aliases].value))) {
        continue;
      }
      std::optional<Dims> strides = output.strides;
      while (strides && node != nullptr && node->op.kind() == OpKind::kView) {
        const Dims& dims = graph_.type(id).dims;
        id = node->operands[0];
        strides =
            StridesBeforeView(node->op, graph_.type(id).dims, dims, *strides);
        node = graph_.producer(id);
      }
      if (strides) pins_.try_emplace(id, Pin{PortOfOutput(i), *strides});
    }
  }

  Placement& PlacementOf(Value value) {
    if (value.id() >= std::ssize(layout_.placements)) {
      layout_.placements.resize(value.id() + 1);
    }
    return layout_.placements[value.id()];
  }

  int PortOf(Value value) {
    const auto found = layout_.ports.find(PlacementOf(value).base);
    return found == layout_.ports.end() ? kNone : found->second;
  }

  void Own(Value value, Dims strides, int port = kNone) {
    PlacementOf(value) = {value.id(), 0, std::move(strides)};
    if (port != kNone) layout_.ports[value.id()] = port;
  }

  Value Copy(Value value, Dims strides, int port = kNone) {
    const Value copy = Pointwise("identity", {value});
    Own(copy, std::move(strides), port);
    return copy;
  }

  Value Repack(Value value, const Dims& strides) {
    const auto [known, fresh] = repacked_.try_emplace({value.id(), strides});
    if (fresh) known->second = Copy(value, strides);
    return known->second;
  }

  Value View(const Op& op, Value x) {
    const Value view = rewriter_.builder().AddNode(op, {x})[0];
    if (view)
      PlacementOf(view) =
          sednn::PlaceView(op, x.dims(), view.dims(), Placement(PlacementOf(x)))
              .value_or(Placement());
    return view;
  }

  // As `Repack`, for a value of the source. Padded lines are a slice of a
  // `pad`, which a loop can store in whole vectors. A tensor shares one with
  // its transposes, and with the reshapes that keep its rows.
  Value RepackWithPadding(ValueId id, const Dims& strides) {
    const Value x = rewriter_[id];
    const Dims order = OrderOf(x.dims(), strides);
    if (x.dims().size() < 2 || IsPacked(x.dtype())) return Repack(x, strides);
    Dims after(order.size());
    Dims dims = x.dims();
    dims[order.back()] = strides[order.end()[-2]];
    after[order.back()] = dims[order.back()] - x.dims()[order.back()];
    if (after[order.back()] <= 0 || DenseStrides(dims, order) != strides)
      return Repack(x, strides);
    const Node* const producer = graph_.producer(id);
    if (const auto* transpose =
            producer ? producer->op.As<TransposeOp>() : nullptr) {
      return View(producer->op,
                  RepackWithPadding(
                      producer->operands[0],
                      Permute(strides, InversePermutation(transpose->order))));
    }
    if (producer != nullptr && producer->op.As<ReshapeOp>()) {
      const ValueId before = producer->operands[0];
      const auto own =
          ReshapeStrides(x.dims(), strides, graph_.type(before).dims);
      if (own && InDeviceMemory(rewriter_[before]))
        return View(producer->op, RepackWithPadding(before, *own));
    }
    const auto [known, fresh] = repacked_.try_emplace({x.id(), strides});
    if (fresh) {
      if (producer != nullptr && producer->op.kind() == OpKind::kPointwise &&
          PortOf(x) == kNone)
        paddings_.try_emplace(id, strides);
      const Value padded = Pad(x, {.after = after});
      Own(padded, strides);
      known->second = View(
          SliceOp{Dims(order.size()), x.dims(), Dims(order.size(), 1)}, padded);
    }
    return known->second;
  }

  bool InDeviceMemory(Value value) {
    const int port = PortOf(value);
    return PlacementOf(value).base != kNone &&
           (port == kNone || port >= std::ssize(graph_.inputs()) ||
            graph_.inputs()[port].role != Role::kScalar);
  }

  void PlaceView(const Node& node) {
    Value x = rewriter_[node.operands[0]];
    const auto view = [&] {
      return sednn::PlaceView(
          node.op, x.dims(), graph_.type(node.results[0]).dims, PlacementOf(x));
    };
    if (!InDeviceMemory(x) || !view()) x = Repack(x, RowMajorStrides(x.dims()));
    const Placement place = view().value_or(Placement());
    rewriter_.Replace(node, rewriter_.builder().AddNode(node.op, {x}));
    PlacementOf(rewriter_[node.results[0]]) = place;
  }

  std::optional<Dims> Wanted(const Node& node, ValueId value, int operand,
                             const Dims& strides) const {
    if (!wishes_) return std::nullopt;
    const auto wanted = wishes_({graph_, node, value, operand, strides});
    if (!wanted) return std::nullopt;
    return NormalizeStrides(graph_.type(value).dims, *wanted);
  }

  bool IsAligned(Value x) {
    return InDeviceMemory(x) &&
           Alignment(layout_, x.id(), x.dtype()) == kFullAlignment;
  }

  // The operand at this position, or a copy of it that suits the node.
  Value PlaceOperand(const Node& node, int position) {
    const Op& op = node.op;
    const ValueId id = node.operands[position];
    Value x = rewriter_[id];
    const Dims given = PlacementOf(x).strides;
    const bool picky = IsPickyAbout(op, position);
    if (const auto wanted = InDeviceMemory(x)
                                ? Wanted(node, id, position, given)
                                : std::nullopt) {
      if (*wanted != given) return RepackWithPadding(id, *wanted);
      if (!picky || IsAligned(x)) return x;
    }
    if (WantsRowMajor(graph_, node, id, given))
      x = Repack(x, RowMajorStrides(x.dims()));
    if (!picky) return x;
    const int slot = op.SlotOf(position);
    return IsAligned(x) && Suits(op, slot, x.type(), PlacementOf(x).strides)
               ? x
               : Repack(x, RepackedStrides(op, slot, x.type()));
  }

  // Whether the node can write a result straight into an output's memory.
  bool Accepts(const Node& node, ValueId id, const Pin& pin) const {
    if (node.op.kind() == OpKind::kAnchor &&
        layout_.port_alignment < kFullAlignment)
      return false;
    if (const auto wanted = Wanted(node, id, kNone, pin.strides))
      return *wanted == pin.strides;
    return Suits(node.op, kNone, graph_.type(id), pin.strides) &&
           !WantsRowMajor(graph_, node, id, pin.strides);
  }

  // Where a port crosses a computed operand, the result follows the latter,
  // since later ops tend to read what that came from too.
  std::optional<Dims> CrossingOrder(const Node& node,
                                    const std::vector<Value>& operands) {
    const Dims& dims = graph_.type(node.results[0]).dims;
    if (node.op.kind() != OpKind::kPointwise || operands.size() != 2 ||
        operands[0].dims() != dims || operands[1].dims() != dims ||
        PortOf(operands[0]) == kNone || PortOf(operands[1]) != kNone)
      return std::nullopt;
    const Dims computed = PlacementOf(operands[1]).strides;
    if (!Cross(dims, PlacementOf(operands[0]).strides, computed))
      return std::nullopt;
    return DenseStrides(dims, OrderOf(dims, computed));
  }

  void Place(const Node& node) {
    const Op& op = node.op;
    if (op.kind() == OpKind::kView) return PlaceView(node);

    std::vector<Value> operands;
    std::vector<Dims> strides;
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      operands.push_back(PlaceOperand(node, i));
      strides.push_back(PlacementOf(operands.back()).strides);
    }
    rewriter_.Replace(node, rewriter_.builder().AddNode(op, operands));

    for (const ValueId id : node.results) {
      const TensorType& type = graph_.type(id);
      const auto pin = pins_.find(id);
      if (op.kind() == OpKind::kConstant) {
        PlacementOf(rewriter_[id]).strides = Dims(type.rank());
      } else if (pin != pins_.end() && Accepts(node, id, pin->second)) {
        Own(rewriter_[id], pin->second.strides, pin->second.port);
      } else {
        const Dims usual =
            CrossingOrder(node, operands)
                .value_or(ResultStrides(op, type, graph_.types(node.operands),
                                        strides));
        Own(rewriter_[id], Wanted(node, id, kNone, usual).value_or(usual));
        if (paddings_.contains(id))
          rewriter_.Replace(node, {RepackWithPadding(id, paddings_.at(id))});
      }
    }
  }

  // Copies what is not yet in its output's memory. Aliased outputs come last,
  // and from memory that none of them overwrites.
  std::vector<Value> DeliverOutputs() {
    const std::vector<Port>& ports = graph_.outputs();
    std::vector<Value> outputs;
    std::vector<size_t> overwrites;
    for (size_t i = 0; i < ports.size(); ++i) {
      const Port& port = ports[i];
      Value& value = outputs.emplace_back(rewriter_[port.value]);
      const bool unchanged = port.aliases != kNone &&
                             port.value == graph_.inputs()[port.aliases].value;
      if (unchanged || port.type.elements() == 0 ||
          PortOf(value) == PortOfOutput(i)) {
        continue;
      }
      if (port.aliases == kNone) {
        value = Copy(value, port.strides, PortOfOutput(i));
        continue;
      }
      if (PortOf(value) != kNone) {
        value = Copy(value, RowMajorStrides(value.dims()));
      }
      overwrites.push_back(i);
    }
    for (const size_t i : overwrites) {
      outputs[i] = Copy(outputs[i], ports[i].strides, PortOfOutput(i));
    }
    return outputs;
  }

  const Graph& graph_;
  const LayoutWishes& wishes_;
  Paddings& paddings_;
  Rewriter rewriter_;
  Layout layout_;
  std::map<ValueId, Pin> pins_;  // By value of the source graph.
  std::map<std::pair<ValueId, Dims>, Value> repacked_;
};

}  // namespace

bool WorksInPlace(const Node& node, ValueId result, ValueId operand) {
  if (node.op.kind() == OpKind::kPointwise) return true;
  return std::ranges::count(node.operands, operand) == 1 &&
         std::ranges::any_of(node.op.info().in_place, [&](const auto& pair) {
           const auto [from, slot] = pair;
           return from < std::ssize(node.results) &&
                  node.results[from] == result &&
                  node.operands[node.op.PositionOf(slot)] == operand;
         });
}

int Layout::AlignmentOf(ValueId id) const {
  return Alignment(*this, id, graph.type(id).dtype);
}

absl::StatusOr<Layout> AssignLayouts(const Graph& graph, int port_alignment,
                                     const LayoutWishes& wishes) {
  Paddings paddings;
  absl::StatusOr<Layout> layout =
      Placer(graph, port_alignment, wishes, paddings).Run();
  if (paddings.empty()) return layout;
  return Placer(graph, port_alignment, wishes, paddings).Run();
}

}  // namespace sednn
