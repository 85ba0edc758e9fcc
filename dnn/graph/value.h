#pragma once

#include "dnn/graph/tensor_type.h"

namespace sednn {

class GraphBuilder;

// A position in `Graph::values()` or `Graph::nodes()`.
using ValueId = int;
using NodeId = int;
inline constexpr int kNone = -1;

// A tensor in a graph that is being built. Valid while its builder lives. After
// the builder's first error, every new value is a placeholder of type f32[].
class Value {
 public:
  Value() = default;

  // False for an optional operand that was left out.
  explicit operator bool() const { return builder_ != nullptr; }

  GraphBuilder* builder() const { return builder_; }
  ValueId id() const { return id_; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Dims& dims() const { return type().dims; }

 private:
  friend class GraphBuilder;
  Value(GraphBuilder* builder, ValueId id) : builder_(builder), id_(id) {}

  GraphBuilder* builder_ = nullptr;
  ValueId id_ = kNone;
};

}  // namespace sednn
