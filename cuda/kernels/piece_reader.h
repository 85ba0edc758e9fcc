#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "cuda/kernels/array.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// Fills an `Array` of a kernel's arguments from an operand of its step.
struct ArrayBinding {
  void Apply(void* arguments, absl::Span<void* const> operands) const;

  ptrdiff_t offset;
  int operand;
  std::optional<DType> scalar;  // Its type, if it lies on the host.
};

// Takes a piece apart into a kernel's arguments. It keeps its first refusal,
// and refuses in the end if a node or an output was left over.
class PieceReader {
 public:
  // Every `Array` that is bound must lie in `arguments`.
  PieceReader(const Piece& piece, void* arguments)
      : piece_(piece), arguments_(arguments) {}

  const TensorType& type(ValueId id) const { return piece_.graph.type(id); }
  // Zeros if it is no port.
  Dims strides(ValueId id) const;

  // Each takes the node that it finds, by its `PlainName`, or gives null.
  const Node* Find(std::string_view op);
  // The first of these that the piece has.
  const Node* FindAny(std::initializer_list<std::string_view> ops);
  const Node* ProducerOf(ValueId id, std::string_view op);
  const Node* UserOf(ValueId id, std::string_view op);
  bool IsZero(ValueId id) const;
  bool IsInDeviceMemory(ValueId id) const;

  // `id` if the piece gives it, and else kNone. All that a kernel writes is
  // named through this.
  ValueId Output(ValueId id);

  // These pass over kNone.

  // In device memory, with these strides, of a type among those.
  void BindTensor(Array& array, ValueId id, const Dims& strides,
                  std::initializer_list<DType> types);
  // Floats of 16 or 32 bits. They may be a constant or a host scalar too.
  void BindFloats(Array& array, ValueId id);
  void BindFloats(Array& array, ValueId id, const Dims& strides);

  // Whether each of these that is a port has 16-byte alignment.
  bool AreAligned(std::initializer_list<ValueId> ids) const;

  void Require(bool condition, std::string_view otherwise);
  absl::StatusOr<std::vector<ArrayBinding>> Finish() const;

 private:
  const Node* Take(const Node* node, std::string_view op);
  void Bind(Array& array, int operand, std::optional<DType> scalar);

  const Piece& piece_;
  void* arguments_;
  std::set<const Node*> taken_;
  std::set<ValueId> written_;
  std::vector<ArrayBinding> bindings_;
  absl::Status status_;
};

// kNone without a node, or without that result.
ValueId ResultOf(const Node* node, size_t result = 0);
// Of a binary op.
ValueId OtherOperand(const Node& node, ValueId known);

}  // namespace sednn::gpu
