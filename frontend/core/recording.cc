#include "frontend/core/recording.h"

namespace sednn::frontend {

Recording::Recording(std::string_view kind, const Arguments& arguments,
                     std::string default_name)
    : arguments_(arguments) {
  node.kind = kind;
  node.name = Text("name");
  if (node.name.empty()) node.name = std::move(default_name);
  node.compute_data_type = Choice<DataType>("compute_data_type");
}

bool Recording::Has(const std::string& name) const {
  const auto found = arguments_.find(name);
  if (found == arguments_.end()) return false;
  if (const auto* function = std::get_if<ScoreMod>(&found->second))
    return *function != nullptr;
  const auto* tensor = std::get_if<TensorPtr>(&found->second);
  return tensor == nullptr || *tensor != nullptr;
}

template <typename T>
const T* Recording::Get(const std::string& name, std::string_view wanted) {
  if (!Has(name)) return nullptr;
  const T* value = std::get_if<T>(&arguments_.at(name));
  if (value == nullptr) Fail(Invalid("%s must be %s", name, wanted));
  return value;
}

bool Recording::IsTensor(const std::string& name) const {
  return Has(name) && std::holds_alternative<TensorPtr>(arguments_.at(name));
}

bool Recording::Flag(const std::string& name) {
  if (Has(name) && std::holds_alternative<bool>(arguments_.at(name)))
    return std::get<bool>(arguments_.at(name));
  const auto* number = Get<int64_t>(name, "true or false");
  return number != nullptr && *number != 0;
}

std::optional<int64_t> Recording::Integer(const std::string& name) {
  const auto* number = Get<int64_t>(name, "an integer");
  return number == nullptr ? std::nullopt : std::optional(*number);
}

int64_t Recording::RequiredInteger(const std::string& name) {
  if (!Has(name)) Fail(Invalid("needs %s", name));
  return Integer(name).value_or(0);
}

std::optional<double> Recording::Real(const std::string& name) {
  if (Has(name) && std::holds_alternative<int64_t>(arguments_.at(name)))
    return static_cast<double>(std::get<int64_t>(arguments_.at(name)));
  const auto* number = Get<double>(name, "a number");
  return number == nullptr ? std::nullopt : std::optional(*number);
}

std::string Recording::Text(const std::string& name) {
  const auto* text = Get<std::string>(name, "a string");
  return text == nullptr ? "" : *text;
}

Dims Recording::List(const std::string& name) {
  const auto* list = Get<Dims>(name, "a list of integers");
  return list == nullptr ? Dims() : *list;
}

TensorPtr Recording::Tensor(const std::string& name) {
  const auto* tensor = Get<TensorPtr>(name, "a graph's tensor");
  return tensor == nullptr ? nullptr : *tensor;
}

std::vector<TensorPtr> Recording::Tensors(const std::string& name) {
  // Python's empty list has no type of element.
  if (Has(name) && std::holds_alternative<Dims>(arguments_.at(name)) &&
      List(name).empty()) {
    return {};
  }
  const auto* list = Get<std::vector<TensorPtr>>(name, "a graph's tensors");
  if (list == nullptr) return {};
  if (std::ranges::count(*list, nullptr) == 0) return *list;
  Fail(Invalid("one of %s is null", name));
  return {};
}

ScoreMod Recording::Function(const std::string& name) {
  const auto* function = Get<ScoreMod>(name, "a function");
  return function == nullptr ? nullptr : *function;
}

void Recording::Input(std::string role, const std::string& name) {
  if (!Has(name)) Fail(Invalid("needs %s", name));
  OptionalInput(std::move(role), name);
}

void Recording::OptionalInput(std::string role, const std::string& name) {
  if (TensorPtr tensor = Tensor(name))
    node.inputs.emplace_back(std::move(role), std::move(tensor));
}

TensorPtr Recording::Result(const std::string& role, bool is_given) {
  TensorPtr result;
  if (is_given) {
    result = std::make_shared<Spec>();
    result->set_name(node.name + "::" + role).set_is_virtual(true);
    node.outputs.emplace_back(role, result);
  }
  results.push_back(result);
  return result;
}

}  // namespace sednn::frontend
