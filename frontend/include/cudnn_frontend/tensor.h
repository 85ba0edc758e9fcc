#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "enums.h"

struct __half;
struct __nv_bfloat16;

namespace cudnn_frontend::graph {
class Tensor_attributes;
}  // namespace cudnn_frontend::graph

namespace sednn::frontend {

using TensorPtr = std::shared_ptr<cudnn_frontend::graph::Tensor_attributes>;
using ScalarValue = std::variant<int64_t, double>;

struct Shape {
  cudnn_frontend::DataType_t data_type = cudnn_frontend::DataType_t::NOT_SET;
  std::vector<int64_t> dim;
  std::vector<int64_t> stride;
};

// What the client left unset stays so, and new shapes infer it anew.
struct TensorFields : Shape {
  std::string name;
  std::optional<int64_t> uid;
  bool is_virtual = false;
  bool is_pass_by_value = false;
  std::optional<ScalarValue> value;  // Of a scalar that needs no buffer.
  bool is_constant = false;
  TensorPtr ragged_offset;
  cudnn_frontend::TensorReordering_t reordering_type =
      cudnn_frontend::TensorReordering_t::NONE;
  int64_t alignment = 16;
  int64_t vector_count = 1;
  int64_t vector_dimension = -1;

  // What only a buffer can tell for sure.
  bool is_bytewise = false;        // A BOOLEAN takes a byte, not a bit.
  std::optional<int64_t> tokens;   // Those that a ragged tensor has room for.
  std::optional<int64_t> aliases;  // The uid of the input that it overwrites.

  Shape inferred;
};

// NOT_SET for a type that no scalar can have.
template <typename T>
constexpr cudnn_frontend::DataType_t ScalarTypeOf() {
  using Type = cudnn_frontend::DataType_t;
  if (std::is_same_v<T, float>) return Type::FLOAT;
  if (std::is_same_v<T, double>) return Type::DOUBLE;
  if (std::is_same_v<T, __half>) return Type::HALF;
  if (std::is_same_v<T, __nv_bfloat16>) return Type::BFLOAT16;
  if (std::is_same_v<T, int32_t>) return Type::INT32;
  if (std::is_same_v<T, int64_t>) return Type::INT64;
  return Type::NOT_SET;
}

template <typename T>
using IfScalar =
    std::enable_if_t<ScalarTypeOf<T>() != cudnn_frontend::DataType_t::NOT_SET>;

}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

// After `Graph::validate`, the getters give what it inferred. Strides count
// elements. The fields are sednn's own, and no part of the API.
class Tensor_attributes : public sednn::frontend::TensorFields {
 public:
  using uid_t = int64_t;

  Tensor_attributes() = default;
  // A number that needs no buffer. Implicit.
  template <typename T, typename = sednn::frontend::IfScalar<T>>
  Tensor_attributes(const T& scalar,
                    ScalarType type = ScalarType::RUNTIME_PARAM) {
    dim = stride = {1};
    set_compile_time_constant(scalar);
    is_constant = type == ScalarType::COMPILE_TIME_CONST;
  }

  std::string get_name() const { return name; }
  DataType_t get_data_type() const {
    return data_type == DataType_t::NOT_SET ? inferred.data_type : data_type;
  }
  std::vector<int64_t> get_dim() const {
    return dim.empty() ? inferred.dim : dim;
  }
  std::vector<int64_t> get_stride() const {
    return stride.empty() ? inferred.stride : stride;
  }
  int64_t get_volume() const {
    int64_t volume = 1;
    for (const int64_t size : get_dim()) volume *= size;
    return volume;
  }
  bool get_is_virtual() const { return is_virtual; }
  bool get_is_pass_by_value() const { return is_pass_by_value; }
  bool get_has_compile_time_constant() const { return is_constant; }
  std::shared_ptr<Tensor_attributes> get_ragged_offset() const {
    return ragged_offset;
  }
  TensorReordering_t get_reordering_type() const { return reordering_type; }
  int64_t get_alignment() const { return alignment; }
  int64_t get_vector_count() const { return vector_count; }
  int64_t get_vector_dimension() const { return vector_dimension; }
  bool has_uid() const { return uid.has_value(); }
  // 0 until it is set, or `build_operation_graph` assigns it.
  uid_t get_uid() const { return uid.value_or(0); }

  Tensor_attributes& set_name(const std::string& to) { return Set(name, to); }
  Tensor_attributes& set_data_type(DataType_t to) { return Set(data_type, to); }
  Tensor_attributes& set_dim(const std::vector<int64_t>& to) {
    return Set(dim, to);
  }
  Tensor_attributes& set_stride(const std::vector<int64_t>& to) {
    return Set(stride, to);
  }
  Tensor_attributes& set_is_virtual(bool to) { return Set(is_virtual, to); }
  Tensor_attributes& set_output(bool to) { return Set(is_virtual, !to); }
  Tensor_attributes& set_is_pass_by_value(bool to) {
    return Set(is_pass_by_value, to);
  }
  template <typename T, typename = sednn::frontend::IfScalar<T>>
  Tensor_attributes& set_compile_time_constant(const T& scalar) {
    if constexpr (std::is_integral_v<T>) {
      value = static_cast<int64_t>(scalar);
    } else if constexpr (std::is_floating_point_v<T>) {
      value = static_cast<double>(scalar);
    } else {
      value = static_cast<double>(static_cast<float>(scalar));
    }
    is_pass_by_value = is_constant = true;
    return set_data_type(sednn::frontend::ScalarTypeOf<T>());
  }
  Tensor_attributes& set_as_runtime_parameter() {
    return Set(is_constant, false).set_is_pass_by_value(true);
  }
  // Entry n of that tensor is where sample n starts, in elements.
  Tensor_attributes& set_ragged_offset(
      const std::shared_ptr<Tensor_attributes>& to) {
    return Set(ragged_offset, to);
  }
  Tensor_attributes& set_reordering_type(TensorReordering_t to) {
    return Set(reordering_type, to);
  }
  Tensor_attributes& set_alignment(int64_t to) { return Set(alignment, to); }
  Tensor_attributes& set_vector_count_and_dimension(int64_t count,
                                                    int64_t dimension) {
    return Set(vector_count, count).Set(vector_dimension, dimension);
  }
  Tensor_attributes& set_uid(uid_t to) { return Set(uid, to); }
  Tensor_attributes& clear_uid() { return Set(uid, std::nullopt); }

 private:
  template <typename Field, typename Value>
  Tensor_attributes& Set(Field& field, const Value& to) {
    field = to;
    return *this;
  }
};

}  // namespace cudnn_frontend::graph
