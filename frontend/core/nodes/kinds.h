// The kinds of node. Each family's file has the code that records one from a
// call, and the rule that translates it.
#pragma once

#include <string_view>
#include <vector>

#include "frontend/core/recording.h"
#include "frontend/core/translation.h"

namespace sednn::frontend {

struct NodeKind {
  std::string_view name;
  void (*record)(Recording&);
  // A saved node may hold anything, so a rule trusts no role or attribute.
  absl::Status (*translate)(Translation&, const NodeSpec&);
  // cudnn-frontend's name for it, where that is not ours in capitals.
  std::string_view tag;
};

absl::StatusOr<const NodeKind*> FindNodeKind(std::string_view name);

std::vector<NodeKind> AttentionKinds();
std::vector<NodeKind> BlockScaleKinds();
std::vector<NodeKind> NormKinds();
std::vector<NodeKind> PointwiseKinds();
std::vector<NodeKind> ProductKinds();
std::vector<NodeKind> ResampleKinds();
std::vector<NodeKind> ShapeKinds();

}  // namespace sednn::frontend
