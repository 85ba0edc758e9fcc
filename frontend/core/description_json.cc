#include "frontend/core/description_json.h"

#include <charconv>
#include <map>

#include "support/hash.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

constexpr int kDescriptionVersion = 1;

using ByUid = std::map<int64_t, TensorPtr>;

Json WriteNodes(const std::vector<NodeSpec>& nodes) {
  const auto numbered = [](const Roles& roles) {
    Json json = Json::object();
    for (const auto& [role, tensor] : roles) json[role] = tensor->get_uid();
    return json;
  };
  Json list = Json::array();
  for (const NodeSpec& node : nodes) {
    Json& json = list.emplace_back();
    json["kind"] = node.kind;
    json["name"] = node.name;
    json["compute_data_type"] = EnumName(node.compute_data_type);
    json["inputs"] = numbered(node.inputs);
    json["outputs"] = numbered(node.outputs);
    // A tool that rewrites the JSON may sort the members of those two.
    Json& order = json["order"] = Json::array();
    for (const auto& [role, tensor] : node.inputs) order.push_back(role);
    for (const auto& [role, tensor] : node.outputs) order.push_back(role);
    json["attributes"] = node.attributes;
    json["body"] = WriteNodes(node.body);
  }
  return list;
}

Json WriteValue(const std::optional<ScalarValue>& value) {
  if (!value) return {};
  if (const auto* real = std::get_if<double>(&*value)) return FromReal(*real);
  return std::get<int64_t>(*value);
}

// Reads the members of an object, and keeps the first fault in `status`.
class MemberReader {
 public:
  MemberReader(const Json& object, absl::Status& status)
      : object_(object), status_(status) {}

  const Json& Any(std::string_view key) const { return Member(object_, key); }
  const Json& Typed(std::string_view key, Json::value_t type) {
    if (Any(key).type() == type) return Any(key);
    Refuse(key);
    return Any("");
  }
  std::string Text(std::string_view key) {
    return TextOf(Typed(key, Json::value_t::string));
  }
  bool Flag(std::string_view key) {
    return IsTrue(Typed(key, Json::value_t::boolean));
  }
  int64_t Integer(std::string_view key) {
    return Need(key, IntegerOf(Any(key)));
  }
  Dims List(std::string_view key) { return Need(key, DimsOf(Any(key))); }
  template <typename Enum>
  Enum Named(std::string_view key) {
    return Need(key, ParseEnum<Enum>(Text(key)));
  }
  Roles Tensors(std::string_view key, const ByUid& tensors) {
    Roles roles;
    for (const auto& item : Typed(key, Json::value_t::object).items()) {
      const auto found = tensors.find(Need(key, IntegerOf(item.value())));
      if (found == tensors.end()) {
        Refuse(key);
      } else {
        roles.emplace_back(item.key(), found->second);
      }
    }
    const Json& order = Any("order");  // Files of release 0.1 have none.
    std::ranges::stable_sort(roles, {}, [&](const auto& role) {
      return std::distance(order.begin(),
                           std::find(order.begin(), order.end(), role.first));
    });
    return roles;
  }
  void Refuse(std::string_view key) {
    status_.Update(Invalid("\"%s\" is missing or wrong", key));
  }

 private:
  template <typename T>
  T Need(std::string_view key, std::optional<T> value) {
    if (!value) Refuse(key);
    return std::move(value).value_or(T());
  }

  const Json& object_;
  absl::Status& status_;
};

TensorPtr ReadTensor(MemberReader in) {
  auto spec = std::make_shared<Spec>();
  spec->name = in.Text("name");
  spec->data_type = in.Named<DataType>("data_type");
  spec->dim = in.List("dim");
  spec->stride = in.List("stride");
  spec->uid = in.Integer("uid");
  spec->is_virtual = in.Flag("is_virtual");
  spec->is_pass_by_value = in.Flag("is_pass_by_value");
  if (const auto integer = IntegerOf(in.Any("value"))) {
    spec->value = *integer;
  } else if (const auto real = RealOf(in.Any("value"))) {
    spec->value = *real;
  }
  spec->is_constant = in.Flag("is_constant");
  spec->reordering_type = in.Named<fe::TensorReordering_t>("reordering_type");
  spec->alignment = in.Integer("alignment");
  spec->vector_count = in.Integer("vector_count");
  spec->vector_dimension = in.Integer("vector_dimension");
  spec->is_bytewise = in.Flag("is_bytewise");
  spec->tokens = IntegerOf(in.Any("tokens"));
  spec->aliases = IntegerOf(in.Any("aliases"));
  return spec;
}

ByUid ReadTensors(const Json& list, absl::Status& status) {
  ByUid tensors;
  for (const Json& json : list) {
    const TensorPtr tensor = ReadTensor({json, status});
    tensors[tensor->get_uid()] = tensor;
  }
  for (const Json& json : list) {
    MemberReader in(json, status);
    if (in.Any("ragged_offset").is_null()) continue;
    const auto offsets = tensors.find(in.Integer("ragged_offset"));
    Spec& spec = *tensors.at(in.Integer("uid"));
    // Tensors that held each other would never be freed.
    TensorPtr link = offsets == tensors.end() ? nullptr : offsets->second;
    while (link && link.get() != &spec) link = link->ragged_offset;
    if (offsets == tensors.end() || link) {
      in.Refuse("ragged_offset");
    } else {
      spec.ragged_offset = offsets->second;
    }
  }
  return tensors;
}

std::vector<NodeSpec> ReadNodes(const Json& list, const ByUid& tensors,
                                absl::Status& status) {
  std::vector<NodeSpec> nodes;
  for (const Json& json : list) {
    MemberReader in(json, status);
    NodeSpec& node = nodes.emplace_back();
    node.kind = in.Text("kind");
    node.name = in.Text("name");
    node.compute_data_type = in.Named<DataType>("compute_data_type");
    node.inputs = in.Tensors("inputs", tensors);
    node.outputs = in.Tensors("outputs", tensors);
    if (node.outputs.empty()) in.Refuse("outputs");
    node.attributes = in.Typed("attributes", Json::value_t::object);
    node.body =
        ReadNodes(in.Typed("body", Json::value_t::array), tensors, status);
  }
  return nodes;
}

void EraseNodeNames(Json& nodes) {
  for (Json& node : nodes) {
    node.erase("name");
    EraseNodeNames(node["body"]);
  }
}

}  // namespace

Json TensorToJson(const Spec& spec) {
  Json json;
  json["name"] = spec.name;
  json["data_type"] = EnumName(spec.data_type);
  json["dim"] = spec.dim;
  json["stride"] = spec.stride;
  json["uid"] = FromInteger(spec.uid);
  json["is_virtual"] = spec.is_virtual;
  json["is_pass_by_value"] = spec.is_pass_by_value;
  json["value"] = WriteValue(spec.value);
  json["is_constant"] = spec.is_constant;
  json["ragged_offset"] =
      spec.ragged_offset ? FromInteger(spec.ragged_offset->uid) : Json();
  json["reordering_type"] = EnumName(spec.reordering_type);
  json["alignment"] = spec.alignment;
  json["vector_count"] = spec.vector_count;
  json["vector_dimension"] = spec.vector_dimension;
  json["is_bytewise"] = spec.is_bytewise;
  json["tokens"] = FromInteger(spec.tokens);
  json["aliases"] = FromInteger(spec.aliases);
  return json;
}

absl::StatusOr<Json> DescriptionToJson(const Description& given) {
  ASSIGN_OR_RETURN(const Description description, given.Clone());
  Json json;
  json["version"] = kDescriptionVersion;
  json["name"] = description.name;
  json["io_data_type"] = EnumName(description.io_data_type);
  json["intermediate_data_type"] = EnumName(description.intermediate_data_type);
  json["compute_data_type"] = EnumName(description.compute_data_type);
  json["nodes"] = WriteNodes(description.nodes);
  Json& tensors = json["tensors"] = Json::array();
  for (const TensorPtr& tensor : description.Tensors())
    tensors.push_back(TensorToJson(*tensor));
  return json;
}

absl::StatusOr<Description> DescriptionFromJson(const Json& json) {
  absl::Status status;
  MemberReader in(json, status);
  if (const int64_t version = in.Integer("version");
      status.ok() && version != kDescriptionVersion) {
    return Invalid("its version is %d, not %d", version, kDescriptionVersion);
  }
  const ByUid tensors =
      ReadTensors(in.Typed("tensors", Json::value_t::array), status);
  Description description = {
      in.Text("name"), in.Named<DataType>("io_data_type"),
      in.Named<DataType>("intermediate_data_type"),
      in.Named<DataType>("compute_data_type"),
      ReadNodes(in.Typed("nodes", Json::value_t::array), tensors, status)};
  RETURN_IF_ERROR(status);
  return description;
}

absl::StatusOr<uint64_t> KeyOf(const Description& description,
                               bool with_shapes) {
  ASSIGN_OR_RETURN(Json json, DescriptionToJson(description));
  json.erase("name");
  EraseNodeNames(json["nodes"]);
  for (Json& tensor : json["tensors"]) {
    tensor.erase("name");
    if (with_shapes) continue;
    tensor.erase("dim");
    tensor.erase("stride");
  }
  const std::string hash = StableHash(Dump(json));
  uint64_t key = 0;
  std::from_chars(hash.data(), hash.data() + 2 * sizeof(key), key, 16);
  return key;
}

}  // namespace sednn::frontend
