#include "dnn/io/graph_proto.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "dnn/io/limits.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "google/protobuf/util/json_util.h"
#include "proto/graph.pb.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kVersion = 1;

void Store(const Dims& list, GraphProto::Integers& proto) {
  proto.mutable_values()->Assign(list.begin(), list.end());
}

Dims Load(const GraphProto::Integers& proto) {
  return {proto.values().begin(), proto.values().end()};
}

void Store(const Attribute& attribute, GraphProto::Attribute& proto) {
  proto.set_name(attribute.name);
  struct Visitor {
    void operator()(bool value) { proto.set_flag(value); }
    void operator()(int64_t value) { proto.set_integer(value); }
    void operator()(double value) { proto.set_number(value); }
    void operator()(DType value) { proto.set_type(NameOf(value)); }
    void operator()(const Dims& value) { Store(value, *proto.mutable_list()); }
    void operator()(const std::string& value) { proto.set_word(value); }
    void operator()(const Subgraph& value) {
      ToProto(value.graph(), *proto.mutable_function());
    }
    GraphProto::Attribute& proto;
  };
  std::visit(Visitor{proto}, attribute.value);
}

absl::StatusOr<AttributeValue> Load(const GraphProto::Attribute& proto) {
  if (proto.has_flag()) return proto.flag();
  if (proto.has_integer()) return proto.integer();
  if (proto.has_number()) return proto.number();
  if (proto.has_type()) return ParseDType(proto.type());
  if (proto.has_list()) return Load(proto.list());
  if (proto.has_word()) return proto.word();
  if (proto.has_function()) {
    ASSIGN_OR_RETURN(const Graph graph,
                     WithContext(proto.name(), FromProto(proto.function())));
    return Subgraph(graph);
  }
  return Invalid("attribute %s has no value", proto.name());
}

template <typename Proto>
void StorePort(const Port& port, Proto& proto) {
  proto.set_name(port.name);
  Store(port.strides, *proto.mutable_strides());
  proto.set_uid(port.uid);
}

template <typename Options, typename Proto>
Options LoadPortOptions(const Proto& proto) {
  Options options;
  if (proto.has_strides()) options.strides = Load(proto.strides());
  if (proto.has_uid()) options.uid = proto.uid();
  return options;
}

absl::StatusOr<Value> At(const std::vector<Value>& values, int number) {
  if (number >= 0 && number < std::ssize(values)) return values[number];
  return Invalid("value %d is not defined before its use", number);
}

absl::Status LoadNode(const GraphProto::Node& proto, GraphBuilder& builder,
                      std::vector<Value>& values) {
  std::vector<Attribute> attributes;
  for (const GraphProto::Attribute& attribute : proto.attributes()) {
    ASSIGN_OR_RETURN(AttributeValue value, Load(attribute));
    attributes.push_back({attribute.name(), std::move(value)});
  }
  ASSIGN_OR_RETURN(Op op, FindOp(proto.op()));
  ASSIGN_OR_RETURN(op, op.WithAttributes(attributes));
  std::vector<Operand> operands;
  for (const int number : proto.operands()) {
    operands.emplace_back();
    if (number == kNone) continue;
    ASSIGN_OR_RETURN(operands.back(), At(values, number));
  }
  const std::vector<Value> results = Apply(builder, op, std::move(operands));
  for (int i = 0; i < std::ssize(results); ++i) {
    if (i < proto.result_names_size()) {
      builder.Name(results[i], proto.result_names(i));
    }
    values.push_back(results[i]);
  }
  return builder.status();
}

}  // namespace

absl::Status CheckFormatVersion(std::string_view format, int found,
                                int newest) {
  if (found >= 1 && found <= newest) return absl::OkStatus();
  return Invalid("the %s has format version %d; this release reads 1 to %d",
                 format, found, newest);
}

void ToProto(const Graph& graph, GraphProto& proto) {
  proto.Clear();
  proto.set_version(kVersion);
  proto.set_name(graph.name());
  std::vector<int> number(graph.values().size());
  int count = 0;
  for (const Port& port : graph.inputs()) {
    number[port.value] = count++;
    GraphProto::Input& input = *proto.add_inputs();
    StorePort(port, input);
    input.set_role(static_cast<GraphProto::Input::Role>(port.role));
    input.set_type(NameOf(port.type.dtype));
    input.mutable_dims()->Assign(port.type.dims.begin(), port.type.dims.end());
  }
  for (const Node& node : graph.nodes()) {
    GraphProto::Node& stored = *proto.add_nodes();
    stored.set_op(node.op.name());
    const size_t slots = node.operands.size() + node.op.absent().size();
    for (int slot = 0; slot < slots; ++slot) {
      const int position = node.op.PositionOf(slot);
      stored.add_operands(position == kNone ? kNone
                                            : number[node.operands[position]]);
    }
    for (const Attribute& attribute : node.op.attributes()) {
      Store(attribute, *stored.add_attributes());
    }
    for (const ValueId id : node.results) {
      number[id] = count++;
      stored.add_result_names(graph.value(id).name);
    }
  }
  for (const Port& port : graph.outputs()) {
    GraphProto::Output& output = *proto.add_outputs();
    StorePort(port, output);
    output.set_value(number[port.value]);
    if (port.aliases != kNone) {
      output.set_aliases(graph.inputs()[port.aliases].name);
    }
  }
}

absl::StatusOr<Graph> FromProto(const GraphProto& proto) {
  RETURN_IF_ERROR(CheckFormatVersion("graph", proto.version(), kVersion));
  GraphBuilder builder(proto.name());
  std::vector<Value> values;
  for (const GraphProto::Input& input : proto.inputs()) {
    const std::string where = Describe("input", input.name());
    if (!GraphProto::Input::Role_IsValid(input.role())) {
      return Invalid("%s: unknown role %d", where, input.role());
    }
    ASSIGN_OR_RETURN(const DType dtype,
                     WithContext(where, ParseDType(input.type())));
    values.push_back(
        builder.AddInput(static_cast<Role>(input.role()), input.name(),
                         {dtype, {input.dims().begin(), input.dims().end()}},
                         LoadPortOptions<InputOptions>(input)));
  }
  RETURN_IF_ERROR(builder.status());
  for (int i = 0; i < proto.nodes_size(); ++i) {
    RETURN_IF_ERROR(WithContext(absl::StrCat("node ", i),
                                LoadNode(proto.nodes(i), builder, values)));
  }
  for (const GraphProto::Output& output : proto.outputs()) {
    ASSIGN_OR_RETURN(const Value value,
                     WithContext(Describe("output", output.name()),
                                 At(values, output.value())));
    auto options = LoadPortOptions<OutputOptions>(output);
    options.aliases = output.aliases();
    builder.Output(output.name(), value, options);
  }
  return std::move(builder).Build();
}

std::string ToBinary(const Graph& graph) {
  GraphProto proto;
  ToProto(graph, proto);
  return proto.SerializeAsString();
}

std::string ToJson(const Graph& graph) {
  GraphProto proto;
  ToProto(graph, proto);
  std::string json;
  CHECK_OK(google::protobuf::util::MessageToJsonString(proto, &json));
  return json;
}

absl::StatusOr<Graph> ReadGraph(std::string_view contents) {
  constexpr char kVersionTag = '\x08';  // No text starts with a backspace.
  const std::string_view text = absl::StripLeadingAsciiWhitespace(
      absl::StripPrefix(contents, "\xEF\xBB\xBF"));
  if (contents.size() > kMaxGraphBytes)
    return Invalid("the graph is past the limit of %d bytes", kMaxGraphBytes);
  GraphProto proto;
  if (contents.starts_with(kVersionTag)) {
    if (!proto.ParseFromString(contents)) {
      return Invalid("the binary graph is damaged or cut short");
    }
  } else if (text.starts_with('{')) {
    RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(text, &proto));
  } else {
    return ParseGraph(contents);
  }
  // The text form writes constants as numbers, and does not count them.
  const auto is_call = [](const GraphProto::Node& node) {
    return node.op() != "constant";
  };
  RETURN_IF_ERROR(CheckGraphSize(proto.inputs_size() +
                                 std::ranges::count_if(proto.nodes(), is_call) +
                                 proto.outputs_size()));
  return FromProto(proto);
}

}  // namespace sednn
