#include "dnn/graph/graph.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/strides.h"
#include "support/hash.h"

namespace sednn {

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
  return StableHash(text);
}

const Node* ProducerNamed(const Graph& graph, ValueId id,
                          std::string_view name) {
  const Node* node = graph.producer(id);
  return node != nullptr && node->op.name() == name ? node : nullptr;
}

}  // namespace sednn
