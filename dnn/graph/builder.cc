#include "dnn/graph/builder.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "dnn/graph/strides.h"
#include "support/status.h"
#include "utf8_validity.h"

namespace sednn {
namespace {

constexpr int64_t kUnsetUid = std::numeric_limits<int64_t>::min();

// Names travel through protos, JSON and the text form.
absl::Status CheckName(std::string_view name) {
  if (utf8_range::IsStructurallyValid(name) &&
      std::ranges::none_of(name, absl::ascii_iscntrl)) {
    return absl::OkStatus();
  }
  return Invalid("the name \"%s\" must be UTF-8 without control characters",
                 absl::CHexEscape(name));
}

}  // namespace

std::string Describe(std::string_view kind, std::string_view name) {
  if (name.empty()) return std::string(kind);
  return absl::StrCat(kind, " \"", name, "\"");
}

const TensorType& Value::type() const {
  static const auto* const placeholder = new TensorType;
  return id_ == kNone ? *placeholder : builder_->graph_->values[id_].type;
}

GraphBuilder::GraphBuilder(std::string name, DType number_type)
    : status_(CheckName(name)), number_type_(number_type) {
  graph_->name = std::move(name);
}

absl::Status GraphBuilder::CheckOwned(Value value) const {
  if (value.builder() == this) return absl::OkStatus();
  return Invalid("a value is unset or belongs to another builder");
}

absl::Status GraphBuilder::AddPort(Port port,
                                   const std::optional<Dims>& strides,
                                   std::optional<int64_t> uid) {
  const bool output = port.role == Role::kOutput;
  if (port.name.empty()) return Invalid("needs a name");
  RETURN_IF_ERROR(CheckName(port.name));
  if (output ? output_names_.contains(port.name)
             : input_positions_.contains(port.name)) {
    return Invalid("is declared twice");
  }
  if (uid && (*uid == kUnsetUid || uids_.contains(*uid))) {
    return Invalid("uid %d is taken", *uid);
  }
  RETURN_IF_ERROR(port.type.Validate());
  if (port.role == Role::kScalar && port.type.rank() != 0) {
    return Invalid("a scalar has no dims, got %v", port.type);
  }
  if (strides) RETURN_IF_ERROR(ValidateStrides(port.type, *strides, output));
  port.strides = strides ? NormalizeStrides(port.type.dims, *strides)
                         : RowMajorStrides(port.type.dims);
  if (port.aliases != kNone) {
    const Port& input = graph_->inputs[port.aliases];
    if (port.strides != input.strides) {
      return Invalid("must have the strides of \"%s\", which it aliases",
                     input.name);
    }
    aliased_inputs_.insert(port.aliases);
  }
  port.uid = uid.value_or(kUnsetUid);
  if (uid) uids_.insert(*uid);
  if (output) {
    output_names_.insert(port.name);
    ValueInfo& info = graph_->values[port.value];
    info.is_output = true;
    if (info.name.empty()) info.name = port.name;
  } else {
    input_positions_.emplace(port.name, graph_->inputs.size());
  }
  (output ? graph_->outputs : graph_->inputs).push_back(std::move(port));
  return absl::OkStatus();
}

Value GraphBuilder::AddInput(Role role, std::string name, TensorType type,
                             const InputOptions& options) {
  if (role == Role::kOutput) Fail(Invalid("an input cannot be an output"));
  if (!status_.ok()) return {this, kNone};
  const auto id = static_cast<ValueId>(graph_->values.size());
  Fail(WithContext(
      Describe("input", name),
      AddPort({role, name, id, type}, options.strides, options.uid)));
  if (!status_.ok()) return {this, kNone};
  graph_->values.push_back({std::move(type), std::move(name)});
  return {this, id};
}

absl::Status GraphBuilder::AddOutput(std::string name, Value value,
                                     const OutputOptions& options) {
  RETURN_IF_ERROR(CheckOwned(value));
  Port port{Role::kOutput, std::move(name), value.id(), value.type()};
  if (options.aliases.empty()) {
    return AddPort(std::move(port), options.strides, options.uid);
  }

  const auto position = input_positions_.find(options.aliases);
  if (position == input_positions_.end()) {
    return Invalid("aliases \"%s\", which is not an input", options.aliases);
  }
  port.aliases = position->second;
  const Port& input = graph_->inputs[port.aliases];
  if (input.role != Role::kInput) {
    return Invalid("cannot alias \"%s\": weights and scalars do not change",
                   input.name);
  }
  if (aliased_inputs_.contains(port.aliases)) {
    return Invalid("\"%s\" is aliased by another output", input.name);
  }
  if (input.type != port.type) {
    return Invalid("is %v, but aliases \"%s\", which is %v", port.type,
                   input.name, input.type);
  }
  return AddPort(std::move(port), options.strides.value_or(input.strides),
                 options.uid);
}

void GraphBuilder::Output(std::string name, Value value,
                          const OutputOptions& options) {
  if (!status_.ok()) return;
  const std::string where = Describe("output", name);
  Fail(WithContext(where, AddOutput(std::move(name), value, options)));
  if (!status_.ok()) return;
  const int aliased = graph_->outputs.back().aliases;
  if (Varies(value) || graph_->sizing.inputs.contains(aliased)) {
    SizedShape& shape =
        graph_->sizing.outputs[static_cast<int>(graph_->outputs.size()) - 1];
    if (options.strides)
      shape.strides.emplace(options.strides->begin(), options.strides->end());
  }
}

absl::StatusOr<Node> GraphBuilder::MakeNode(
    const Op& op, const std::vector<Value>& operands) {
  Types operand_types;
  operand_types.reserve(operands.size());
  for (const Value operand : operands) {
    RETURN_IF_ERROR(CheckOwned(operand));
    operand_types.push_back(operand.type());
  }
  Types result_types;
  ASSIGN_OR_RETURN(Op resolved, op.Resolve(operand_types, result_types));

  const auto id = static_cast<NodeId>(graph_->nodes.size());
  Node node{std::move(resolved)};
  node.operands.reserve(operands.size());
  for (const Value operand : operands) {
    node.operands.push_back(operand.id());
    std::vector<NodeId>& users = graph_->values[operand.id()].users;
    if (users.empty() || users.back() != id) users.push_back(id);
  }
  for (TensorType& type : result_types) {
    node.results.push_back(static_cast<ValueId>(graph_->values.size()));
    graph_->values.push_back({.type = std::move(type), .producer = id});
  }
  return node;
}

std::vector<Value> GraphBuilder::AddNode(const Op& op,
                                         const std::vector<Value>& operands,
                                         std::string_view name) {
  std::vector<Value> results(op.info().results.size(), Value(this, kNone));
  if (!status_.ok()) return results;
  absl::StatusOr<Node> node = MakeNode(op, operands);
  if (!node.ok()) {
    Fail(WithContext(Describe(op.name(), name), node.status()));
    return results;
  }
  results.resize(node->results.size());
  for (size_t i = 0; i < results.size(); ++i) results[i].id_ = node->results[i];
  if (std::ranges::any_of(operands, [&](Value x) { return Varies(x); }))
    graph_->sizing.calls.emplace(graph_->nodes.size(), SizedCall{op});
  graph_->nodes.push_back(*std::move(node));
  return results;
}

Value GraphBuilder::Name(Value value, std::string name) {
  Fail(CheckOwned(value));
  Fail(CheckName(name));
  if (status_.ok() && graph_->values[value.id()].producer != kNone) {
    graph_->values[value.id()].name = std::move(name);
  }
  return value;
}

absl::StatusOr<Graph> GraphBuilder::Build() && {
  RETURN_IF_ERROR(status_);
  if (graph_->outputs.empty()) return Invalid("the graph has no output");
  int64_t next_uid = 1;
  for (std::vector<Port>* ports : {&graph_->inputs, &graph_->outputs}) {
    for (Port& port : *ports) {
      if (port.uid != kUnsetUid) continue;
      while (uids_.contains(next_uid)) ++next_uid;
      port.uid = next_uid++;
    }
  }
  status_ = absl::FailedPreconditionError("the graph was already built");
  built_ = true;
  return Graph(graph_);
}

}  // namespace sednn
