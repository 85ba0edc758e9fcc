#pragma once

#include <map>
#include <set>

#include "cuda/cudnn/backend/operation_graph.h"

namespace sednn::gpu::cudnn {

// Gives each value of a piece its cuDNN tensor.
//
// All tensors of a cuDNN graph have one rank and one layout, its frame, which
// follows from the piece's head. A `convert` is no operation there: an
// operation reads and writes any type. What does not fit fails the graph with a
// decline.
class Tensors {
 public:
  explicit Tensors(OperationGraph& graph);

  OperationGraph& graph() const { return graph_; }
  const TensorType& type(ValueId id) const { return source_.type(id); }
  int rank() const { return static_cast<int>(order_.size()); }
  int channel_axis() const { return is_matrix_ ? 2 : 1; }

  // The dims in the frame of a tensor that broadcasts against the head's.
  Dims Framed(Dims dims) const;
  Dims PerChannel(int64_t channels) const;

  // Operations share a port's tensor, but one that takes a port twice needs
  // two.
  void StartNode() { taken_by_node_.clear(); }

  // Without `dims`, these take the framed ones. A port must be dense.
  TensorDesc In(ValueId id, const Dims& dims = {});
  TensorDesc Out(ValueId id, Dims dims = {});
  // An operand of a product: a port may be row- or column-major, with gaps.
  TensorDesc Matrix(ValueId id);
  // Virtual, in f32, with the dims of the value.
  TensorDesc Temporary(ValueId like);

  // Whether an operation makes it, once conversions are passed over.
  bool IsInner(ValueId id) const;
  // The port that `Out` gives, or else the last value that it stands for.
  ValueId SinkOf(ValueId id) const;
  // Lowers a `convert`, which mostly takes nothing.
  void Convert(const Node& node);

 private:
  ValueId SourceOf(ValueId id) const;
  const Node* SoleUser(ValueId id) const;
  bool CanMergeBatch(const Node& head) const;
  TensorDesc Port(ValueId id, const Dims& dims, bool dense);
  Dims OrderBehind(ValueId id) const;

  OperationGraph& graph_;
  const Graph& source_;
  int head_rank_ = 0;
  Dims order_;
  bool is_matrix_ = false;
  bool merges_batch_ = false;  // Into the rows.
  std::map<ValueId, TensorDesc> made_;
  std::map<std::pair<ValueId, Dims>, TensorDesc> ports_;
  std::set<ValueId> taken_by_node_;
};

}  // namespace sednn::gpu::cudnn
