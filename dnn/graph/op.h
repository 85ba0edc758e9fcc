// An op is defined once, as a struct of attributes with these members:
//
//   const OpInfo& Info() const;             Its name, operands and results.
//   std::vector<Field> Fields();            Its attributes, if it has any.
//   absl::StatusOr<Types> Infer(const OperandTypes&);
//       Checks the operands, gives the result types, and brings the attributes
//       to one canonical form, so that equal ops compare equal.
//
// and, where they apply:
//
//   std::vector<Value> Decompose(const std::vector<Value>&) const;
//   double Flops(const OperandTypes&, const Types& results) const;
//   std::optional<Range> ValidRange(int operand, const OperandTypes&) const;
//   double DefaultParameter(const OperandTypes&) const;
//
// Printing, parsing, hashing and serialization derive from that definition.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/graph/tensor_type.h"
#include "dnn/graph/value.h"

namespace sednn {

// How the compiler treats an op, from the lightest kind to the heaviest.
enum class OpKind : uint8_t {
  kConstant,   // One number, known when compiling. It has no memory.
  kPointwise,  // An element depends on the same element of each operand.
  kView,       // Other strides over the same memory.
  kIndexing,   // An element is computed from its index, or copied from another.
  kReduction,
  kRowwise,    // A composite of reductions and pointwise ops, such as a norm.
  kShorthand,  // A composite that is always replaced by its decomposition.
  kAnchor,     // Heads a piece, and is never fused into another op's loop.
};

struct OperandSpec {
  enum Role : uint8_t {
    kData,       // Required. A number here takes the other data's type.
    kControl,    // Required, and of a type of its own: a mask or indices.
    kVariadic,   // One or more; the op's only operand.
    kParameter,  // A rank-0 float such as epsilon, given by keyword.
  };

  std::string_view name;
  Role role = kData;
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  std::vector<OperandSpec> operands;
  int results = 1;
};

struct Field {
  std::string_view name;
  std::variant<bool*, int64_t*, double*, DType*, Dims*> member;
  bool required = false;
};

using AttributeValue = std::variant<bool, int64_t, double, DType, Dims>;

// As the text form writes it. A double keeps every bit.
std::string ToString(const AttributeValue& value);

struct Attribute {
  std::string name;
  AttributeValue value;
};

// Where random test data for an operand should lie.
struct Range {
  double low = 0;
  double high = 0;
};

using Types = std::vector<TensorType>;
using OperandTypes = std::vector<TensorType>;

// Any op definition, with its attributes. Immutable and cheap to copy.
class Op {
 public:
  template <typename Definition>
    requires requires(const Definition& op) { op.Info(); }
  Op(Definition definition)  // Implicit: a definition is an op.
      : self_(std::make_shared<Model<Definition>>(std::move(definition))) {}

  const OpInfo& info() const { return self_->Info(); }
  std::string_view name() const { return info().name; }
  OpKind kind() const { return info().kind; }

  // Null if this is another op.
  template <typename Definition>
  const Definition* As() const {
    const auto* model = dynamic_cast<const Model<Definition>*>(self_.get());
    return model == nullptr ? nullptr : &model->op;
  }

  std::vector<Attribute> attributes() const;

  // Refuses unknown, repeated, mistyped and missing attributes.
  absl::StatusOr<Op> WithAttributes(absl::Span<const Attribute> given) const;

  // Checks the operands, and returns this op in canonical form.
  absl::StatusOr<Op> Resolve(const OperandTypes& operands,
                             Types& results) const;

  // Empty for a primitive.
  std::vector<Value> Decompose(const std::vector<Value>& operands) const {
    return self_->Decompose(operands);
  }
  bool is_composite() const { return self_->IsComposite(); }

  double Flops(const OperandTypes& operands, const Types& results) const {
    return self_->Flops(operands, results);
  }
  std::optional<Range> ValidRange(int operand,
                                  const OperandTypes& operands) const {
    return self_->ValidRange(operand, operands);
  }
  double DefaultParameter(const OperandTypes& operands) const {
    return self_->DefaultParameter(operands);
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual std::shared_ptr<Concept> Clone() const = 0;
    virtual const OpInfo& Info() const = 0;
    virtual std::vector<Field> Fields() = 0;
    virtual absl::StatusOr<Types> Infer(const OperandTypes&) = 0;
    virtual bool IsComposite() const = 0;
    virtual std::vector<Value> Decompose(const std::vector<Value>&) const = 0;
    virtual double Flops(const OperandTypes&, const Types&) const = 0;
    virtual std::optional<Range> ValidRange(int, const OperandTypes&) const = 0;
    virtual double DefaultParameter(const OperandTypes&) const = 0;
  };

  template <typename T>
  struct Model final : Concept {
    static constexpr bool kComposite = requires { &T::Decompose; };

    explicit Model(T op) : op(std::move(op)) {}

    std::shared_ptr<Concept> Clone() const override {
      return std::make_shared<Model>(op);
    }
    const OpInfo& Info() const override { return op.Info(); }
    std::vector<Field> Fields() override {
      if constexpr (requires { &T::Fields; }) return op.Fields();
      return {};
    }
    absl::StatusOr<Types> Infer(const OperandTypes& in) override {
      return op.Infer(in);
    }
    bool IsComposite() const override { return kComposite; }
    std::vector<Value> Decompose(const std::vector<Value>& in) const override {
      if constexpr (kComposite) return op.Decompose(in);
      return {};
    }
    double Flops(const OperandTypes& in, const Types& out) const override {
      if constexpr (requires { &T::Flops; }) return op.Flops(in, out);
      return 0;
    }
    std::optional<Range> ValidRange(int operand,
                                    const OperandTypes& in) const override {
      if constexpr (requires { &T::ValidRange; }) {
        return op.ValidRange(operand, in);
      }
      return std::nullopt;
    }
    double DefaultParameter(const OperandTypes& in) const override {
      if constexpr (requires { &T::DefaultParameter; }) {
        return op.DefaultParameter(in);
      }
      return 0;
    }

    T op;
  };

  explicit Op(std::shared_ptr<Concept> self) : self_(std::move(self)) {}

  absl::Status CheckOperands(const OperandTypes& operands) const;

  std::shared_ptr<Concept> self_;  // Changed only while it is a fresh clone.
};

}  // namespace sednn
