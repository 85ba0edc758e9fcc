#pragma once

#include "cuda/codegen/scheme.h"

namespace sednn::gpu {

// For an op that works along one axis of its one operand. It has one plan, and
// computes that operand as it loads it.
class LineScheme : public Scheme {
 public:
  explicit LineScheme(SchemeId id) : Scheme(id, {}) {}

  bool Fuses(const Graph&, const Node& anchor, int place,
             const Node& node) const final;
  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const final;
  std::optional<Plan> PlainPlan(const Piece& piece) const final;
  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const final;

 private:
  virtual bool Takes(const Op& op) const = 0;
  virtual absl::StatusOr<KernelSources> EmitLines(const Piece& piece) const = 0;
};

// The operand of such a piece, as rows along that axis.
class Lines {
 public:
  Lines(const Piece& piece, int64_t axis);

  int64_t count() const { return Product(others_); }
  int64_t length() const { return length_; }
  // Whether neighbours in memory belong to one line.
  bool are_contiguous() const { return are_contiguous_; }

  // Neighbouring rows are near in memory.
  Index IndexOf(Emitter& e, const Affine& row, const Affine& position) const;
  // An expression for an element of the operand. It is rounded to its type even
  // if it was just computed, so that what would be equal in memory is equal.
  std::string Element(Emitter& e, const Affine& row,
                      const Affine& position) const;

 private:
  ValueId operand_;
  int64_t axis_;
  Dims others_;  // The dims, with 1 on the axis.
  int64_t length_;
  Dims order_;
  bool are_contiguous_ = true;
};

}  // namespace sednn::gpu
