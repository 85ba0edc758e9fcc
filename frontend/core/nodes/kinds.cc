#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {

absl::StatusOr<const NodeKind*> FindNodeKind(std::string_view name) {
  static const auto* const families = new std::vector<std::vector<NodeKind>>{
      PointwiseKinds(), ProductKinds(),    ShapeKinds(),   NormKinds(),
      AttentionKinds(), BlockScaleKinds(), ResampleKinds()};
  for (const std::vector<NodeKind>& family : *families) {
    for (const NodeKind& kind : family) {
      if (kind.name == name) return &kind;
    }
  }
  return Invalid("there is no node of the kind \"%s\"", name);
}

}  // namespace sednn::frontend
