// Translates a description into a `Graph`, by one rule for each kind of node.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "frontend/core/calls.h"
#include "frontend/core/description.h"
#include "frontend/core/layouts.h"

namespace sednn::frontend {

// A tensor's memory as sednn addresses it. Unset strides are row-major.
struct Storage {
  DType dtype = kF32;
  Dims dims;
  std::optional<Dims> strides;

  bool operator==(const Storage&) const = default;
};

// What says where the samples of a ragged tensor lie.
struct Placement {
  const Spec* tensor;
  const Spec* lengths;
  // The tensor whose samples must start at the same tokens, or itself.
  const Spec* leader;
};

// It points to the tensors of its description.
struct Translated {
  Graph graph;  // The first port of each tensor has its uid.
  // The tensor behind each of the graph's inputs, and then its outputs.
  std::vector<const Spec*> operands;
  std::map<const Spec*, Shape> shapes;
  // Those that each ragged tensor was taken to have room for.
  std::map<const Spec*, int64_t> tokens;
  std::vector<Placement> placements;
};

// With `narrow`, virtual FLOAT tensors get that type.
absl::StatusOr<Translated> Translate(const Description& description,
                                     std::optional<DType> narrow = {});

// What rules work with. Like its builder, it keeps the first fault, which wins
// over any that a rule returns. So a rule checks only the dims that it indexes.
class Translation {
 public:
  Translation(const Description& description, Uids uids,
              std::optional<DType> narrow);

  absl::Status Add(const NodeSpec& node);
  absl::StatusOr<Translated> Finish() &&;

  GraphBuilder& builder() { return builder_; }
  const absl::Status& status() const { return builder_.status(); }
  // Gives a placeholder.
  Value Fail(const absl::Status& error);

  // A blank tensor, and a fault, if the node lacks that role.
  const Spec& Input(const NodeSpec& node, std::string_view role);

  DataType ComputeType(const NodeSpec& node) const;
  // The type in which `node` takes operands and gives results of these types.
  DType FloatType(const NodeSpec& node, const std::vector<DType>& dtypes) const;
  // Its own, or else the graph's for a tensor of its kind.
  DataType DeclaredType(const Spec& spec) const;
  // `unset` is for a virtual tensor whose type neither it nor the graph gives.
  DType TypeOf(const Spec& spec, DType unset = kF32);

  // An earlier result, or else an input.
  Value ValueOf(const Spec& spec);
  Value ValueOf(const NodeSpec& node, std::string_view role) {
    return ValueOf(Input(node, role));
  }
  // A tensor of one element, as a value without dims.
  Value ScalarOf(const Spec& spec, DType dtype = kF32);
  // Of a tensor that has been read or defined. Otherwise it has no dims.
  const Shape& ShapeOf(const Spec& spec) const;
  Layout LayoutOf(const Spec& spec) const;
  bool IsResult(const Spec& spec) const;

  // An input, whose memory need not look as its dims and strides say.
  Value Read(const Spec& spec, const Storage& storage);
  // Stores an output, likewise.
  void Write(const Spec& spec, Value value, Dims dims,
             std::optional<Dims> strides = {});

  // Gives a result its tensor's type, or `dtype`, and stores it if it is real.
  // Its dims, unless the client sets them, are `dims` or else the value's. All
  // may differ in axes of size 1.
  void Define(const Spec& spec, Value value, const Layout& layout,
              Dims dims = {}, std::optional<DType> dtype = {});
  // Makes a result known to later nodes.
  void Keep(const Spec& spec, Value value, const Layout& layout,
            Dims dims = {});
  // Checks a tensor, and keeps what the client's getters will give.
  void Note(const Spec& spec, DType dtype, const Dims& dims,
            const Dims& strides);

  void NoteTokens(const Spec& spec, int64_t tokens) {
    result_.tokens[&spec] = tokens;
  }
  void NotePlacement(Placement placement) {
    result_.placements.push_back(placement);
  }

 private:
  // Values get their dims as late as can be: a reshape of one result of an op
  // would keep the op from fusing with the nodes after it.
  struct Unshaped {
    Value value;
    Dims dims;
  };
  struct Access {
    const Spec* spec;
    Storage storage;
    Value value;
  };

  const Unshaped& Lookup(const Spec& spec);
  Value AddInput(const Spec& spec);
  bool IsOutput(const Spec& spec) const;
  // Unset if a port of that tensor has it already.
  std::optional<int64_t> FreeUid(const Spec& spec) const;
  std::string PortName(const Spec& spec) const;
  void CheckDense(const Spec& spec);
  void CheckUnordered(const Spec& spec);

  const Description& description_;
  Uids uids_;
  std::optional<DType> narrow_;
  GraphBuilder builder_;
  std::map<const Spec*, Unshaped> values_;
  std::vector<Access> inputs_;
  std::vector<Access> outputs_;
  Translated result_;
};

}  // namespace sednn::frontend
