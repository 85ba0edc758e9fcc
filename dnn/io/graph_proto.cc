#include "dnn/io/graph_proto.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "dnn/io/limits.h"
#include "dnn/io/size_proto.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "google/protobuf/util/json_util.h"
#include "proto/graph.pb.h"
#include "support/status.h"

namespace sednn {
namespace {

// A graph without sizes keeps the first version, which every release reads.
constexpr int kStaticVersion = 1;
constexpr int kVersion = 2;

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
void StorePort(const Port& port, const SizedShape* sized,
               const std::vector<int>& number, Proto& proto) {
  proto.set_name(port.name);
  proto.set_uid(port.uid);
  if (sized == nullptr) {
    Store(port.strides, *proto.mutable_strides());
  } else if (sized->strides) {
    ToProto(*sized->strides, number, *proto.mutable_sized_strides());
  }
}

template <typename Proto>
absl::StatusOr<std::optional<Sizes>> LoadStrides(const Proto& proto) {
  if (proto.has_sized_strides()) return FromProto(proto.sized_strides());
  if (!proto.has_strides()) return std::nullopt;
  return Sizes(proto.strides().values().begin(),
               proto.strides().values().end());
}

template <typename Proto>
std::optional<int64_t> LoadUid(const Proto& proto) {
  return proto.has_uid() ? std::optional(proto.uid()) : std::nullopt;
}

void StoreAttributes(const SizedCall& call, const std::vector<int>& number,
                     GraphProto::Node& proto) {
  for (const Attribute& attribute : call.FixedAttributes())
    Store(attribute, *proto.add_attributes());
  for (const auto& [name, sizes] : call.attributes) {
    GraphProto::Attribute& attribute = *proto.add_attributes();
    attribute.set_name(name);
    ToProto(sizes, number, *attribute.mutable_sizes());
  }
}

void StoreSizes(const Sizing& sizing, const std::vector<int>& number,
                GraphProto& proto) {
  for (const NamedSize& size : sizing.named) {
    GraphProto::NamedSize& stored = *proto.add_named_sizes();
    stored.set_name(size.name);
    stored.set_least(size.least);
    stored.set_most(size.most);
    stored.set_example(sizing.values.at(size.name));
  }
  for (const auto& [name, size] : sizing.derived) {
    GraphProto::DerivedSize& stored = *proto.add_derived_sizes();
    stored.set_name(name);
    ToProto(size, number, *stored.mutable_size());
  }
  for (const Size& condition : sizing.conditions)
    ToProto(condition, number, *proto.add_conditions());
}

absl::Status LoadInput(const GraphProto::Input& proto, GraphBuilder& builder,
                       std::vector<Value>& values) {
  if (!GraphProto::Input::Role_IsValid(proto.role()))
    return Invalid("unknown role %d", proto.role());
  ASSIGN_OR_RETURN(const DType dtype, ParseDType(proto.type()));
  SizedShape shape = {{proto.dims().begin(), proto.dims().end()}};
  if (proto.has_sized_dims()) {
    ASSIGN_OR_RETURN(shape.dims, FromProto(proto.sized_dims()));
  }
  ASSIGN_OR_RETURN(shape.strides, LoadStrides(proto));
  values.push_back(builder.AddSizedInput(static_cast<Role>(proto.role()),
                                         proto.name(), dtype, std::move(shape),
                                         LoadUid(proto)));
  return absl::OkStatus();
}

// Those that may read any value's dims.
absl::Status LoadLateSizes(const GraphProto& proto, GraphBuilder& builder) {
  for (const GraphProto::DerivedSize& derived : proto.derived_sizes()) {
    ASSIGN_OR_RETURN(Size size, FromProto(derived.size()));
    builder.NameSize(derived.name(), std::move(size));
  }
  for (const GraphProto::Size& stored : proto.conditions()) {
    ASSIGN_OR_RETURN(Size condition, FromProto(stored));
    builder.Require(std::move(condition));
  }
  return builder.status();
}

absl::StatusOr<Value> At(const std::vector<Value>& values, int number) {
  if (number >= 0 && number < std::ssize(values)) return values[number];
  return Invalid("value %d is not defined before its use", number);
}

absl::Status LoadNode(const GraphProto::Node& proto, GraphBuilder& builder,
                      std::vector<Value>& values) {
  std::vector<Attribute> attributes;
  SizedAttributes sized;
  for (const GraphProto::Attribute& attribute : proto.attributes()) {
    if (attribute.has_sizes()) {
      ASSIGN_OR_RETURN(Sizes sizes, FromProto(attribute.sizes()));
      sized.push_back({attribute.name(), std::move(sizes)});
    } else {
      ASSIGN_OR_RETURN(AttributeValue value, Load(attribute));
      attributes.push_back({attribute.name(), std::move(value)});
    }
  }
  ASSIGN_OR_RETURN(Op op, FindOp(proto.op()));
  ASSIGN_OR_RETURN(op, builder.Configure(op, std::move(attributes), sized));
  std::vector<Operand> operands;
  for (const int number : proto.operands()) {
    operands.emplace_back();
    if (number == kNone) continue;
    ASSIGN_OR_RETURN(operands.back(), At(values, number));
  }
  const std::vector<Value> results =
      Apply(builder, op, std::move(operands), "", std::move(sized));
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
  const Sizing& sizing = graph.sizing();
  proto.set_version(sizing.empty() ? kStaticVersion : kVersion);
  proto.set_name(graph.name());
  std::vector<int> number(graph.values().size());
  int count = 0;
  for (const Port& port : graph.inputs()) {
    const SizedShape* const sized = sizing.OfInput(count);
    number[port.value] = count++;
    GraphProto::Input& input = *proto.add_inputs();
    StorePort(port, sized, number, input);
    input.set_role(static_cast<GraphProto::Input::Role>(port.role));
    input.set_type(NameOf(port.type.dtype));
    if (sized != nullptr) {
      ToProto(sized->dims, number, *input.mutable_sized_dims());
    } else {
      input.mutable_dims()->Assign(port.type.dims.begin(),
                                   port.type.dims.end());
    }
  }
  for (const Node& node : graph.nodes()) {
    const SizedCall* const call = sizing.OfNode(proto.nodes_size());
    GraphProto::Node& stored = *proto.add_nodes();
    stored.set_op(node.op.name());
    const size_t slots = node.operands.size() + node.op.absent().size();
    for (int slot = 0; slot < slots; ++slot) {
      const int position = node.op.PositionOf(slot);
      stored.add_operands(position == kNone ? kNone
                                            : number[node.operands[position]]);
    }
    StoreAttributes(call != nullptr ? *call : SizedCall{node.op}, number,
                    stored);
    for (const ValueId id : node.results) {
      number[id] = count++;
      stored.add_result_names(graph.value(id).name);
    }
  }
  for (const Port& port : graph.outputs()) {
    const SizedShape* const sized = sizing.OfOutput(proto.outputs_size());
    GraphProto::Output& output = *proto.add_outputs();
    StorePort(port, sized, number, output);
    output.set_value(number[port.value]);
    if (port.aliases != kNone) {
      output.set_aliases(graph.inputs()[port.aliases].name);
    }
  }
  StoreSizes(sizing, number, proto);
}

absl::StatusOr<Graph> FromProto(const GraphProto& proto) {
  RETURN_IF_ERROR(CheckFormatVersion("graph", proto.version(), kVersion));
  GraphBuilder builder(proto.name());
  std::vector<Value> values;
  for (const GraphProto::NamedSize& size : proto.named_sizes()) {
    builder.AddSize({size.name(), size.least(), size.most(),
                     size.has_example() ? size.example() : size.most()});
  }
  for (const GraphProto::Input& input : proto.inputs()) {
    RETURN_IF_ERROR(WithContext(Describe("input", input.name()),
                                LoadInput(input, builder, values)));
  }
  RETURN_IF_ERROR(builder.status());
  for (int i = 0; i < proto.nodes_size(); ++i) {
    RETURN_IF_ERROR(WithContext(absl::StrCat("node ", i),
                                LoadNode(proto.nodes(i), builder, values)));
  }
  RETURN_IF_ERROR(LoadLateSizes(proto, builder));
  for (const GraphProto::Output& output : proto.outputs()) {
    ASSIGN_OR_RETURN(const Value value,
                     WithContext(Describe("output", output.name()),
                                 At(values, output.value())));
    ASSIGN_OR_RETURN(std::optional<Sizes> strides, LoadStrides(output));
    builder.SizedOutput(output.name(), value, std::move(strides),
                        {.uid = LoadUid(output), .aliases = output.aliases()});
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
  RETURN_IF_ERROR(CheckGraphSize(
      proto.inputs_size() + std::ranges::count_if(proto.nodes(), is_call) +
      proto.outputs_size() + proto.named_sizes_size() +
      proto.derived_sizes_size() + proto.conditions_size()));
  return FromProto(proto);
}

}  // namespace sednn
