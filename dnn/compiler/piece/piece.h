#pragma once

#include <string>
#include <vector>

#include "dnn/graph/graph.h"
#include "stream_executor/device_description.h"

namespace sednn {

// No engine needs more alignment than this.
inline constexpr int kFullAlignment = 16;

// The nodes of a graph that one step might run. Ascending, and without
// constants.
using Region = std::vector<NodeId>;

// A region, cut out as a graph of its own for one step to run. Every
// port has its final strides and at least one element. It holds its own copy of
// each constant that it uses.
struct Piece {
  Graph graph;
  // Of each port's address, in bytes, up to `kFullAlignment`.
  std::vector<int> alignments;
  // As in `CompileOptions`.
  int sm_count = 0;
  bool dynamic_shapes = false;
  bool strict_numerics = true;
  // Its step takes the operands of several runs. See `Step::batch_capacity`.
  bool batched = false;

  // Equal for pieces that any plan treats alike.
  std::string Key() const;

  // The nodes that are not constants.
  std::vector<const Node*> Work() const;
  // The first node of the heaviest `OpKind`: the anchor, if there is one.
  const Node& Head() const;
  std::vector<std::string> OpNames() const;

  // The position of a value among the ports, which is its position among a
  // step's operands, or kNone for a constant or an inner value.
  int OperandOf(ValueId id) const;
  const Port& port(int operand) const { return graph.port(operand); }
  int port_count() const { return static_cast<int>(alignments.size()); }

  // The least time that the device could take, by its bytes or its products.
  double RooflineMicroseconds(const DeviceDescription& device, bool tf32) const;
};

}  // namespace sednn
