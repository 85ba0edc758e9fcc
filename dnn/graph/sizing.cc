#include "dnn/graph/sizing.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/builder.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn {
namespace {

template <typename T>
const T* EntryOf(const std::map<int, T>& entries, int key) {
  const auto found = entries.find(key);
  return found == entries.end() ? nullptr : &found->second;
}

absl::Status CheckSizes(const Sizing& sizing, const SizeValues& sizes) {
  std::vector<std::string_view> names;
  names.reserve(sizing.named.size());
  for (const NamedSize& size : sizing.named) names.push_back(size.name);
  for (const auto& [name, value] : sizes) {
    if (std::ranges::count(names, name) == 0)
      return Invalid("the graph has no named size \"%s\"%s", name,
                     DidYouMean(name, names));
  }
  for (const NamedSize& size : sizing.named) {
    const auto given = sizes.find(size.name);
    if (given == sizes.end())
      return Invalid("the size \"%s\" needs a value", size.name);
    if (given->second < size.least || given->second > size.most) {
      return Invalid("the size \"%s\" is %d, outside its range [%d, %d]",
                     size.name, given->second, size.least, size.most);
    }
  }
  return absl::OkStatus();
}

class Instantiator {
 public:
  Instantiator(const Graph& graph, const SizeValues& sizes)
      : graph_(graph),
        sizing_(graph.sizing()),
        sizes_(sizes),
        builder_(graph.name()),
        values_(graph.values().size()) {}

  absl::StatusOr<Graph> Run() && {
    for (int i = 0; i < std::ssize(graph_.inputs()); ++i)
      RETURN_IF_ERROR(AddInput(i));
    for (NodeId id = 0; id < std::ssize(graph_.nodes()); ++id)
      RETURN_IF_ERROR(AddNode(id));
    for (const Size& condition : sizing_.conditions) {
      ASSIGN_OR_RETURN(const int64_t holds, Evaluate(condition));
      if (holds != 0) continue;
      return Invalid("the graph requires %s",
                     condition.ToString([&](ValueId id) {
                       const std::string& name = graph_.value(id).name;
                       return name.empty() ? absl::StrCat("v", id) : name;
                     }));
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i)
      RETURN_IF_ERROR(AddOutput(i));
    for (const auto& [name, value] : sizes_) builder_.NameSize(name, value);
    for (const auto& [name, size] : sizing_.derived) {
      ASSIGN_OR_RETURN(const int64_t value, Evaluate(size));
      builder_.NameSize(name, value);
    }
    return std::move(builder_).Build();
  }

 private:
  absl::StatusOr<int64_t> Evaluate(const Size& size) const {
    return size.Evaluate(sizes_,
                         [&](ValueId id) { return &values_[id].type(); });
  }

  absl::StatusOr<Dims> Evaluate(const Sizes& sizes) const {
    Dims numbers;
    for (const Size& size : sizes) {
      ASSIGN_OR_RETURN(numbers.emplace_back(), Evaluate(size));
    }
    return numbers;
  }

  absl::StatusOr<std::optional<Dims>> StridesOf(const Port& port,
                                                const SizedShape* sized) const {
    if (sized == nullptr) return port.strides;
    if (!sized->strides) return std::nullopt;
    return Evaluate(*sized->strides);
  }

  absl::Status AddInput(int position) {
    const Port& port = graph_.inputs()[position];
    TensorType type = port.type;
    const SizedShape* const sized = sizing_.OfInput(position);
    if (sized != nullptr) {
      ASSIGN_OR_RETURN(type.dims, Evaluate(sized->dims));
    }
    ASSIGN_OR_RETURN(auto strides, StridesOf(port, sized));
    values_[port.value] = builder_.AddInput(
        port.role, port.name, std::move(type), {std::move(strides), port.uid});
    return builder_.status();
  }

  absl::StatusOr<Op> OpOf(NodeId id) const {
    const SizedCall* const call = sizing_.OfNode(id);
    if (call == nullptr) return graph_.nodes()[id].op;
    if (call->attributes.empty()) return call->op;
    return WithSizes(call->op, call->FixedAttributes(), call->attributes,
                     [&](const Sizes& sizes) { return Evaluate(sizes); });
  }

  absl::Status AddNode(NodeId id) {
    const Node& node = graph_.nodes()[id];
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId operand : node.operands)
      operands.push_back(values_[operand]);
    ASSIGN_OR_RETURN(const Op op, OpOf(id));
    const std::vector<Value> results =
        builder_.AddNode(op, operands, graph_.value(node.results[0]).name);
    RETURN_IF_ERROR(builder_.status());
    if (results.size() != node.results.size())
      return Invalid("%s has another number of results", op.name());
    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& name = graph_.value(node.results[i]).name;
      values_[node.results[i]] =
          name.empty() ? results[i] : builder_.Name(results[i], name);
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(int position) {
    const Port& port = graph_.outputs()[position];
    ASSIGN_OR_RETURN(auto strides, StridesOf(port, sizing_.OfOutput(position)));
    builder_.Output(
        port.name, values_[port.value],
        {std::move(strides), port.uid,
         port.aliases == kNone ? "" : graph_.inputs()[port.aliases].name});
    return builder_.status();
  }

  const Graph& graph_;
  const Sizing& sizing_;
  const SizeValues& sizes_;
  GraphBuilder builder_;
  std::vector<Value> values_;
};

}  // namespace

std::vector<Attribute> SizedCall::FixedAttributes() const {
  std::vector<Attribute> fixed = op.attributes();
  for (const SizedAttribute& sized : attributes) {
    std::erase_if(fixed, [&](const Attribute& attribute) {
      return absl::EqualsIgnoreCase(attribute.name, sized.name);
    });
  }
  return fixed;
}

const SizedShape* Sizing::OfInput(int position) const {
  return EntryOf(inputs, position);
}
const SizedCall* Sizing::OfNode(NodeId id) const { return EntryOf(calls, id); }
const SizedShape* Sizing::OfOutput(int position) const {
  return EntryOf(outputs, position);
}

absl::StatusOr<Op> WithSizes(
    const Op& op, std::vector<Attribute> attributes,
    const SizedAttributes& sized,
    absl::FunctionRef<absl::StatusOr<Dims>(const Sizes&)> evaluate) {
  for (const auto& [name, sizes] : sized) {
    ASSIGN_OR_RETURN(Dims numbers, WithContext(name, evaluate(sizes)));
    attributes.push_back({name, numbers.size() == 1
                                    ? AttributeValue(numbers[0])
                                    : AttributeValue(std::move(numbers))});
  }
  return op.WithAttributes(attributes);
}

absl::StatusOr<Graph> AtSizes(const Graph& graph, const SizeValues& sizes) {
  RETURN_IF_ERROR(CheckSizes(graph.sizing(), sizes));
  if (sizes.empty()) return graph;
  return WithContext(absl::StrCat("at ", ToString(sizes)),
                     Instantiator(graph, sizes).Run());
}

absl::Status ReadSizes(const Graph& graph, int position,
                       absl::Span<const int64_t> dims, SizeValues& sizes) {
  const SizedShape* const sized = graph.sizing().OfInput(position);
  if (sized == nullptr) return absl::OkStatus();
  const Sizes& declared = sized->dims;
  const std::string where = Describe("input", graph.inputs()[position].name);
  if (dims.size() != declared.size()) {
    return Invalid("%s: needs %d axes, got %d", where, declared.size(),
                   dims.size());
  }
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (declared[axis].kind() != Size::Kind::kNamed) continue;
    const auto [known, fresh] =
        sizes.emplace(declared[axis].name(), dims[axis]);
    if (known->second != dims[axis]) {
      return Invalid("%s: axis %d has size %d, but \"%s\" is %d", where, axis,
                     dims[axis], known->first, known->second);
    }
  }
  return absl::OkStatus();
}

std::set<int> WeightsOfSizedWork(const Graph& graph) {
  const std::vector<bool> fixed = FixedValues(graph);
  std::vector<bool> feeds(fixed.size());
  for (NodeId id = static_cast<int>(graph.nodes().size()) - 1; id >= 0; --id) {
    const Node& node = graph.nodes()[id];
    const bool is_sized =
        fixed[node.results[0]] && graph.sizing().calls.contains(id);
    if (is_sized || std::ranges::any_of(node.results,
                                        [&](ValueId r) { return feeds[r]; })) {
      for (const ValueId operand : node.operands) feeds[operand] = true;
    }
  }
  std::set<int> weights;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    if (feeds[graph.inputs()[i].value]) weights.insert(i);
  }
  return weights;
}

std::string ToString(const SizeValues& sizes) {
  return absl::StrJoin(sizes, ", ", absl::PairFormatter("="));
}

}  // namespace sednn
