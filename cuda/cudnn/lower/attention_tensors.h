#pragma once

#include <map>

#include "cuda/cudnn/backend/operation_graph.h"

namespace sednn::gpu::cudnn {

// Gives attention's operands and results their cuDNN tensors, by name. What
// does not fit fails the graph with a decline.
//
// Lengths, offsets and page tables go through the prologue, which brings them
// into range: cuDNN would follow them out of bounds. Under strict numerics, it
// gets a copy of each operand whose padding or pages it would read wrongly.
class AttentionTensors {
 public:
  explicit AttentionTensors(OperationGraph& graph);

  bool IsUsed(std::string_view result) const {
    return AttentionPort(g_.piece(), result) != kNone;
  }
  bool has_lengths() const {
    return op_.has_lengths() || op_.is_paged() || g_.form().pads;
  }
  TensorDesc Lengths(bool of_keys);

  // A tensor with a row per query or key: in the workspace if it is unused, and
  // loaded from its pool if it is paged. `transposed` swaps its last two axes.
  TensorDesc Rows(std::string_view name, bool transposed = false);
  // Like `name` in its rows and their offsets, but with all of q's heads and in
  // the workspace.
  TensorDesc ScratchLike(std::string_view name, DType dtype);
  // k with its axes in order, as the virtual result of a reshape.
  TensorDesc UntransposedKeys();

  // The bias, a dropout mask or dbias.
  TensorDesc PerScore(std::string_view name);
  // A scale or the sink, as f32 in device memory.
  TensorDesc Small(std::string_view name);
  // An amax or dsink.
  TensorDesc SmallResult(std::string_view name);
  TensorDesc Scale();

 private:
  struct Shape {
    Dims dims;
    Dims strides;
    Dims order;
  };

  const TensorType& TypeOf(std::string_view name) const;
  Shape ShapeOf(std::string_view name) const;
  bool NeedsCopy(std::string_view name) const;
  TensorDesc CopyOfLiveRows(std::string_view name, const Port& port,
                            bool transposed);
  TensorDesc CopyOfLiveLse();
  int64_t PagesPerSample(std::string_view name) const;
  // As i64[B, pages], clamped to the pool. With `marks`, -1 if they were not in
  // it.
  AttentionTerm PageEntries(std::string_view name, bool marks) const;
  // Null, with a decline, unless cuDNN can address it.
  const Port* DirectPort(std::string_view name);
  TensorDesc WithOffsets(const TensorDesc& tensor, std::string_view name);
  TensorDesc LoadPages(std::string_view name, const TensorDesc& pool,
                       bool transposed);

  OperationGraph& g_;
  const AttentionOp& op_;
  ByName<ValueId> values_;
  std::map<bool, TensorDesc> lengths_;
  std::map<bool, int64_t> lengths_at_;  // In the workspace.
  // By side and token stride.
  std::map<std::pair<bool, int64_t>, TensorDesc> offsets_;
  ByName<TensorDesc> small_;
};

}  // namespace sednn::gpu::cudnn
