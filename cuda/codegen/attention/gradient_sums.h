#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

// Opens a loop in which the grid's threads share the elements of `dims`. It
// counts them as `n`.
Index OpenSharedLoop(Emitter& e, const Dims& dims);

// The gradients that a backward adds up by atomic additions in its workspace,
// each in the accumulator type. See cuda/device/attention/gradient_sums.cuh.
class GradientSums {
 public:
  // A gradient's sums are row-major, unless `strips` is set. It then gives the
  // padded dims [planes, keys, queries] of sums that lie as Hopper's backward
  // holds them.
  struct Sum {
    std::string_view operand;
    int64_t offset;  // In bytes.
    int64_t count;
    Dims strips;
  };

  // Has those of the aux operands that the piece wants, from that byte on.
  GradientSums(const Piece& piece, int64_t offset);

  void Add(std::string_view operand, Dims strips = {});

  const std::vector<Sum>& all() const { return sums_; }
  int64_t end() const { return end_; }
  // Whether it has row-major sums for the operand.
  bool Has(std::string_view operand) const;
  // The C++ expression of the first of its sums.
  std::string Address(Emitter& e, std::string_view operand) const;

  // The kernel that stores them, each times `factor` if it is in strips.
  absl::StatusOr<KernelSource> EmitStore(double factor = 1) const;

 private:
  const Piece& piece_;
  std::vector<Sum> sums_;
  int64_t end_;
};

}  // namespace sednn::gpu
