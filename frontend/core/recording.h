#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cudnn_frontend/arguments.h"
#include "frontend/core/description.h"
#include "support/status.h"

namespace sednn::frontend {

// Makes a node from the arguments of a call. It keeps the first fault, so that
// the code for a kind of node needs few checks of its own.
class Recording {
 public:
  // The node has `default_name` unless the arguments give it one.
  Recording(std::string_view kind, const Arguments& arguments,
            std::string default_name);

  // An argument that is left out reads as false or empty.
  bool Has(const std::string& name) const;
  bool Flag(const std::string& name);
  std::optional<int64_t> Integer(const std::string& name);
  std::optional<double> Real(const std::string& name);
  std::string Text(const std::string& name);
  Dims List(const std::string& name);
  TensorPtr Tensor(const std::string& name);
  std::vector<TensorPtr> Tensors(const std::string& name);
  ScoreMod Function(const std::string& name);
  template <typename Enum>
  Enum Choice(const std::string& name, Enum unset = Enum()) {
    const int64_t number = Integer(name).value_or(static_cast<int64_t>(unset));
    if (number >= 0 && number < std::ssize(EnumNames<Enum>()))
      return static_cast<Enum>(number);
    Fail(Invalid("%s cannot be %d", name, number));
    return unset;
  }
  bool IsTensor(const std::string& name) const;
  int64_t RequiredInteger(const std::string& name);

  // Gives that role to the argument `name`.
  void Input(std::string role, const std::string& name);
  void OptionalInput(std::string role, const std::string& name);
  // Appends to what the call returns: a virtual tensor, or null.
  TensorPtr Result(const std::string& role, bool is_given = true);

  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }

  NodeSpec node;
  std::vector<TensorPtr> results;
  // To be traced into the node's body, once the graph is first examined.
  std::vector<ScoreMod> score_mods;

 private:
  template <typename T>
  const T* Get(const std::string& name, std::string_view wanted);

  const Arguments& arguments_;
  absl::Status status_;
};

}  // namespace sednn::frontend
