#include "dnn/graph/graph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/strides.h"
#include "support/hash.h"

namespace sednn {
namespace {

std::string SizingKey(const Sizing& sizing,
                      const std::vector<ValueId>& number) {
  const auto text_of = [&](const Sizes& sizes) {
    return ToString(sizes,
                    [&](ValueId id) { return absl::StrCat(number[id]); });
  };
  std::string key = text_of(sizing.conditions);
  for (const NamedSize& size : sizing.named)
    absl::StrAppend(&key, " ", size.name, " ", size.least, " ", size.most);
  for (const auto& [name, size] : sizing.derived)
    absl::StrAppend(&key, " ", name, text_of({size}));
  for (const auto* shapes : {&sizing.inputs, &sizing.outputs}) {
    for (const auto& [position, shape] : *shapes) {
      absl::StrAppend(&key, " ", position, text_of(shape.dims),
                      shape.strides ? text_of(*shape.strides) : "");
    }
    key += "\n";
  }
  // An op's canonical form may hide which of its attributes follow the sizes.
  for (const auto& [id, call] : sizing.calls) {
    absl::StrAppend(&key, id, " ", NodeKey(call.op, {}));
    for (const auto& [name, sizes] : call.attributes)
      absl::StrAppend(&key, " ", name, text_of(sizes));
  }
  return key;
}

}  // namespace

ValueId Node::operand(std::string_view name) const {
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (op.spec(i).name == name) return operands[i];
  }
  return kNone;
}

int64_t Port::bytes() const { return SpanBytes(type, strides); }

std::vector<Port> Graph::ports() const {
  std::vector<Port> ports = inputs();
  ports.insert(ports.end(), outputs().begin(), outputs().end());
  return ports;
}

const Port& Graph::port(int position) const {
  return position < std::ssize(inputs())
             ? inputs()[position]
             : outputs()[position - inputs().size()];
}

Types Graph::types(const std::vector<ValueId>& ids) const {
  Types types;
  types.reserve(ids.size());
  for (const ValueId id : ids) types.push_back(type(id));
  return types;
}

const Node* Graph::producer(ValueId id) const {
  const NodeId node = value(id).producer;
  return node == kNone ? nullptr : &nodes()[node];
}

Graph Graph::WithWeightsAsInputs(const std::set<int>& positions) const {
  if (positions.empty()) return *this;
  auto data = std::make_shared<Data>(*data_);
  for (const int position : positions)
    data->inputs[position].role = Role::kInput;
  return Graph(std::move(data));
}

std::vector<bool> FixedValues(const Graph& graph) {
  std::vector<bool> fixed(graph.values().size());
  for (const Port& input : graph.inputs()) {
    fixed[input.value] = input.role == Role::kWeight;
  }
  for (const Node& node : graph.nodes()) {
    const bool all = std::ranges::all_of(node.operands,
                                         [&](ValueId id) { return fixed[id]; });
    for (const ValueId id : node.results) fixed[id] = all;
  }
  return fixed;
}

std::string NodeKey(const Op& op, const std::vector<ValueId>& operands) {
  std::string key = absl::StrCat(op.name(), " ", absl::StrJoin(operands, ","),
                                 "/", absl::StrJoin(op.absent(), ","));
  for (const Attribute& attribute : op.attributes()) {
    absl::StrAppend(&key, " ", attribute.name, "=", ToString(attribute.value));
  }
  return key;
}

std::string Graph::Fingerprint(bool with_shapes) const {
  // Numbers inputs first, wherever they were declared among the nodes.
  std::vector<ValueId> number(values().size());
  int count = 0;
  for (const Port& input : inputs()) number[input.value] = count++;
  std::string text;
  for (const Node& node : nodes()) {
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : operands) operand = number[operand];
    for (const ValueId result : node.results) number[result] = count++;
    absl::StrAppend(&text, NodeKey(node.op, operands), "\n");
  }
  for (int i = 0; i < std::ssize(inputs()) + std::ssize(outputs()); ++i) {
    const Port& port = this->port(i);
    absl::StrAppend(
        &text, static_cast<int>(port.role), " ", number[port.value], " ",
        with_shapes
            ? absl::StrCat(port.type, ToString(port.strides))
            : absl::StrCat(NameOf(port.type.dtype), "/", port.type.rank()),
        port.aliases, "\n");
  }
  if (has_named_sizes()) text += SizingKey(sizing(), number);
  return StableHash(text);
}

const Node* ProducerNamed(const Graph& graph, ValueId id,
                          std::string_view name) {
  const Node* node = graph.producer(id);
  return node != nullptr && node->op.name() == name ? node : nullptr;
}

}  // namespace sednn
