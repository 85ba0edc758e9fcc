// How one instruction becomes ops of a graph.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/builder.h"
#include "hlo/module.h"

namespace sednn::hlo {

enum class Work : uint8_t {
  kView,       // The same elements in another shape or order.
  kPointwise,  // Also constants and slices.
  kCopy,       // Padding and joining.
  kReduction,
  kNorm,  // One of its results, or of its gradient's.
  // The rest are anchors, which need a kernel of their own.
  kPooling,
  kProduct,
  kConvolution,
  kAttention,
};

struct Translation {
  using In = const std::vector<Value>&;

  bool is_anchor() const { return work >= Work::kPooling; }
  bool reduces() const {
    return work == Work::kReduction || work == Work::kNorm;
  }
  // Calls `emit` on what other translations gave for the operands.
  Value Emit(GraphBuilder& builder, std::vector<Value> values) const;

  Work work = Work::kPointwise;
  // What `emit` reads. They are not the instruction's own where it stands for
  // several, as a convolution does for the reversal of its filter.
  Instructions operands;
  // The result may have size 1 on the axes along which it repeats, or be a
  // scalar. If `broadcasts`, so may the operands.
  std::function<Value(GraphBuilder&, In)> emit;
  bool broadcasts = false;
  bool bars_tf32 = false;
};

// x with all the dims of its instruction.
Value Whole(Value x, const Instruction& instruction);

// Checks that its ops are valid, and give the instruction's type.
absl::Status TryOut(const Instruction& instruction,
                    const Translation& translation);

// An error's message says why the instruction stays with XLA.
absl::StatusOr<Translation> Translate(const Instruction& instruction);

}  // namespace sednn::hlo
