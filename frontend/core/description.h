// What a client has said about its graph, as plain data.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "dnn/graph/number.h"
#include "frontend/core/json.h"
#include "frontend/core/types.h"

namespace sednn::frontend {

// A node's tensors by role, in order. None is null.
using Roles = std::vector<std::pair<std::string, TensorPtr>>;

// Null if no tensor has that role.
const Spec* FindRole(const Roles& roles, std::string_view role);

struct NodeSpec {
  const Spec& output() const { return *outputs.front().second; }
  const Json& attribute(std::string_view key) const {
    return Member(attributes, key);
  }

  std::string kind;
  std::string name;
  DataType compute_data_type = DataType::NOT_SET;
  Roles inputs;
  Roles outputs;  // One or more.
  Json attributes = Json::object();
  // A score modification. Its first node gives the score, and its last the
  // result. Its bprop may follow, in the same form.
  std::vector<NodeSpec> body;
};

using Uids = std::unordered_map<const Spec*, int64_t>;

struct Description {
  // Those that a node uses, in the order of first use.
  std::vector<TensorPtr> Tensors() const;
  // Tensors without one get the free numbers from 1.
  absl::StatusOr<Uids> AssignUids() const;
  absl::StatusOr<TensorPtr> Find(int64_t uid) const;
  // With tensors of its own, which all have a uid.
  absl::StatusOr<Description> Clone() const;

  std::string name;
  DataType io_data_type = DataType::NOT_SET;
  DataType intermediate_data_type = DataType::NOT_SET;
  DataType compute_data_type = DataType::NOT_SET;
  std::vector<NodeSpec> nodes;
};

// As `tensor "x" (uid 1)` and `matmul "0"`.
std::string Mention(const Spec& spec);
std::string Mention(const NodeSpec& node);

// That of a scalar that needs no buffer.
std::optional<Number> NumberOf(const Spec& spec);
// The same, if it can be compiled in.
std::optional<double> LiteralOf(const Spec& spec);

// A copy, with what was inferred and without the uid.
Spec SpecLike(const Spec& model, std::string name);

}  // namespace sednn::frontend
