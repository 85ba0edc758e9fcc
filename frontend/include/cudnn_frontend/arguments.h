// How a node's operands and options reach the library, from C++ and Python
// alike: by the names of the Python API's keywords. Nothing here is API.
#pragma once

#include <functional>
#include <map>

#include "tensor.h"

namespace sednn::frontend {

class StagedGraph;

// Adds nodes to the graph, and returns the new scores.
using ScoreMod = std::function<TensorPtr(StagedGraph&, const TensorPtr& score)>;

// An enumerator is its number. A null tensor counts as left out.
using Argument =
    std::variant<bool, int64_t, double, std::string, std::vector<int64_t>,
                 TensorPtr, std::vector<TensorPtr>, ScoreMod>;
using Arguments = std::map<std::string, Argument>;

// The base of the attribute classes. A setter returns the derived class.
template <typename Self>
class Attributes {
 public:
  Self& set_name(const std::string& name) { return Set("name", name); }
  std::string get_name() const { return Get<std::string>("name"); }
  Self& set_compute_data_type(cudnn_frontend::DataType_t type) {
    return SetEnum("compute_data_type", type);
  }

  const Arguments& arguments() const { return arguments_; }

 protected:
  using Integers = std::vector<int64_t>;
  using Tensor = TensorPtr;

  Self& Set(const std::string& name, Argument value) {
    arguments_[name] = std::move(value);
    return static_cast<Self&>(*this);
  }
  template <typename Enum>
  Self& SetEnum(const char* name, Enum value) {
    return Set(name, static_cast<int64_t>(value));
  }
  template <typename T>
  std::optional<T> Find(const char* name) const {
    const auto found = arguments_.find(name);
    const T* value =
        found == arguments_.end() ? nullptr : std::get_if<T>(&found->second);
    return value == nullptr ? std::nullopt : std::optional<T>(*value);
  }
  template <typename T>
  T Get(const char* name) const {
    return Find<T>(name).value_or(T());
  }
  template <typename Enum>
  Enum GetEnum(const char* name, Enum unset) const {
    const std::optional<int64_t> number = Find<int64_t>(name);
    return number ? static_cast<Enum>(*number) : unset;
  }

 private:
  Arguments arguments_;
};

}  // namespace sednn::frontend
