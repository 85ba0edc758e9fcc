#include "frontend/core/description.h"

#include <map>
#include <unordered_set>

#include "support/status.h"

namespace sednn::frontend {
namespace {

// `Nodes` is a list of nodes, or a constant one.
template <typename Nodes, typename Visitor>
void VisitTensors(Nodes& nodes, const Visitor& visit) {
  for (auto& node : nodes) {
    VisitTensors(node.body, visit);
    for (auto& [role, tensor] : node.inputs) visit(tensor);
    for (auto& [role, tensor] : node.outputs) visit(tensor);
  }
}

}  // namespace

const Spec* FindRole(const Roles& roles, std::string_view role) {
  for (const auto& [name, tensor] : roles) {
    if (name == role) return tensor.get();
  }
  return nullptr;
}

std::vector<TensorPtr> Description::Tensors() const {
  std::vector<TensorPtr> tensors;
  std::unordered_set<const Spec*> seen;
  VisitTensors(nodes, [&](TensorPtr tensor) {
    for (; tensor && seen.insert(tensor.get()).second;
         tensor = tensor->ragged_offset) {
      tensors.push_back(tensor);
    }
  });
  return tensors;
}

absl::StatusOr<Uids> Description::AssignUids() const {
  const std::vector<TensorPtr> tensors = Tensors();
  std::map<int64_t, const Spec*> taken;
  for (const TensorPtr& tensor : tensors) {
    if (!tensor->has_uid()) continue;
    const auto [first, is_new] = taken.emplace(tensor->get_uid(), tensor.get());
    if (!is_new) {
      return Invalid("%s and %s have one uid", Mention(*first->second),
                     Mention(*tensor));
    }
  }
  Uids uids;
  int64_t next = 1;
  for (const TensorPtr& tensor : tensors) {
    while (taken.contains(next)) ++next;
    uids[tensor.get()] = tensor->has_uid() ? tensor->get_uid() : next++;
  }
  return uids;
}

absl::StatusOr<TensorPtr> Description::Find(int64_t uid) const {
  for (const TensorPtr& tensor : Tensors()) {
    if (tensor->uid == uid) return tensor;
  }
  return Invalid("no tensor has the uid %d", uid);
}

absl::StatusOr<Description> Description::Clone() const {
  ASSIGN_OR_RETURN(const Uids uids, AssignUids());
  std::unordered_map<const Spec*, TensorPtr> copies;
  const std::vector<TensorPtr> tensors = Tensors();
  for (const TensorPtr& tensor : tensors) {
    const TensorPtr& copy = copies[tensor.get()] =
        std::make_shared<Spec>(*tensor);
    copy->set_uid(uids.at(tensor.get())).inferred = {};
  }
  const auto replace = [&](TensorPtr& tensor) {
    if (tensor) tensor = copies.at(tensor.get());
  };
  for (const TensorPtr& tensor : tensors)
    replace(copies[tensor.get()]->ragged_offset);
  Description clone = *this;
  VisitTensors(clone.nodes, replace);
  return clone;
}

std::string Mention(const Spec& spec) {
  return absl::StrCat(
      spec.name.empty() ? "a tensor" : "tensor \"" + spec.name + "\"",
      spec.uid ? absl::StrCat(" (uid ", *spec.uid, ")") : "");
}

std::string Mention(const NodeSpec& node) {
  return absl::StrCat(node.kind, " \"", node.name, "\"");
}

std::optional<Number> NumberOf(const Spec& spec) {
  if (!spec.value) return std::nullopt;
  return std::visit([](auto value) { return Number(value); }, *spec.value);
}

std::optional<double> LiteralOf(const Spec& spec) {
  const std::optional<Number> number = NumberOf(spec);
  if (!spec.is_constant || !number || number->long_integer())
    return std::nullopt;
  return number->real();
}

Spec SpecLike(const Spec& model, std::string name) {
  Spec like = model;
  like.name = std::move(name);
  like.set_dim(model.get_dim()).set_stride(model.get_stride());
  return like.set_data_type(model.get_data_type()).clear_uid();
}

}  // namespace sednn::frontend
