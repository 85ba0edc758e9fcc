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
//   bool IsPrimitive() const;               If only some forms decompose.
//   double Flops(const OperandTypes&, const Types& results) const;
//   std::optional<Range> ValidRange(int slot, const OperandTypes&) const;
//   double DefaultParameter(const OperandTypes&) const;
//
// A definition sees its operands by slot, their place in `OpInfo::operands`. A
// node lists only those that were given.
//
// A value inside a decomposition may pass the limits on a tensor. The builder
// then fails, and `Decompose` must bear placeholders, which have no dims.
//
// Printing, parsing, hashing, serialization and the manual derive from that
// definition.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/graph/number.h"
#include "dnn/graph/subgraph.h"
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
  kRowwise,    // A composite that engines may take whole, such as a norm.
  kShorthand,  // A composite that is always replaced by its decomposition.
  kUpdate,     // Its first operand with some elements changed. It ends a piece.
  kAnchor,     // Heads a piece, and is never fused into another op's loop.
};

// Where random test data for an operand should lie.
struct Range {
  double low = 0;
  double high = 0;
  bool ascending = false;  // And starting at `low`.
};

struct OperandSpec {
  enum Role : uint8_t {
    kData,       // Required. A number here takes the other data's type.
    kControl,    // Required, and of a type of its own: a mask or indices.
    kVariadic,   // One or more; the op's only operand.
    kOptional,   // Given by keyword, or left out.
    kParameter,  // A rank-0 float such as epsilon, given by keyword.
  };

  bool by_keyword() const { return role >= kOptional; }

  std::string_view name;
  Role role = kData;
  // Where one of these depends on the operands, the definition computes it.
  std::optional<Range> range;
  std::optional<double> default_parameter;
  // Of a number that is given for a control or an optional operand.
  DType number_type = kI32;
};

struct OpInfo {
  std::string_view name;
  OpKind kind;
  std::vector<OperandSpec> operands;
  std::string_view doc;  // Markdown, for docs/ops.md.
  // `Infer` leaves out those that do not apply.
  std::vector<std::string_view> results = {"y"};
  // From a result to the slot of an operand whose memory it can take over.
  std::map<int, int> in_place;
  // It waits for other ranks, so the tuner must not run it.
  bool needs_peers = false;
};

struct Field {
  static constexpr std::string_view kRequired = "required";

  std::string_view name;
  // `Infer` gives an unset type its value. A string is one word of a few.
  std::variant<bool*, int64_t*, double*, DType*, Dims*, std::optional<DType>*,
               std::optional<int64_t>*, std::string*, std::optional<Subgraph>*,
               Number*>
      member;
  // For the manual, where `Infer` fills in the default; or `kRequired`.
  std::string_view default_text;
};

using AttributeValue =
    std::variant<bool, int64_t, double, DType, Dims, std::string, Subgraph>;

// As the text form writes it. A double keeps every bit.
std::string ToString(const AttributeValue& value);

// A double, unless that could lose bits.
AttributeValue ToAttributeValue(Number number);

struct Attribute {
  std::string name;
  AttributeValue value;
};

using Types = std::vector<TensorType>;

// By slot.
struct OperandTypes : Types {
  bool has(size_t slot) const { return !absent.contains(slot); }

  std::set<size_t> absent;
};

// Operands or results. Those that are absent have no entry.
template <typename T>
using ByName = std::map<std::string_view, T>;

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
  // The attributes, each with its default as the manual writes it.
  std::vector<std::pair<std::string_view, std::string>> defaults() const;

  // Refuses unknown, repeated, mistyped and missing attributes.
  absl::StatusOr<Op> WithAttributes(absl::Span<const Attribute> given) const;

  // The slots of the optional operands that a node of this op lacks.
  const std::set<size_t>& absent() const { return absent_; }
  Op Without(std::set<size_t> absent) const;
  // Between slots and positions among a node's operands. An absent operand's
  // position is kNone.
  int SlotOf(int position) const;
  int PositionOf(int slot) const;
  const OperandSpec& spec(int position) const;

  // The functions below take a node's operands, by position.

  template <typename T>
  ByName<T> Named(const std::vector<T>& operands) const {
    ByName<T> named;
    for (int i = 0; i < std::ssize(operands); ++i)
      named.emplace(spec(i).name, operands[i]);
    return named;
  }

  // Checks the operands, and returns this op in canonical form.
  absl::StatusOr<Op> Resolve(const Types& operands, Types& results) const;

  bool is_composite() const { return self_->IsComposite(); }
  std::vector<Value> Decompose(std::vector<Value> operands) const;

  double Flops(const Types& operands, const Types& results) const {
    return self_->Flops(BySlot(operands), results);
  }
  std::optional<Range> ValidRange(int position, const Types& operands) const;
  // Of the parameter that follows `operands`.
  double DefaultParameter(const Types& operands) const;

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
    bool IsComposite() const override {
      if constexpr (requires { &T::IsPrimitive; }) return !op.IsPrimitive();
      return kComposite;
    }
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

  OperandTypes BySlot(const Types& operands) const;
  absl::Status CheckOperands(const Types& operands) const;

  std::shared_ptr<Concept> self_;  // Changed only while it is a fresh clone.
  std::set<size_t> absent_;
};

}  // namespace sednn
