// Reductions of what follows from a product or a convolution. Threads keep
// partial results, which the kernel leaves in the workspace as `Parts`.
#pragma once

#include <optional>

#include "cuda/codegen/epilogue.h"

namespace sednn::gpu {

// What gets a result of its own. A convolution's columns are its channels.
enum class ResultFor : uint8_t { kAll, kColumn, kRow };

// Nothing unless `node` could reduce what follows from `anchor`.
std::optional<ResultFor> ReducesAfter(const Graph& graph, const Node& anchor,
                                      const Node& node);

class EpilogueReductions {
 public:
  EpilogueReductions() = default;
  // Those of the graph that follow from `anchor`.
  EpilogueReductions(const Graph& graph, const Node& anchor);

  const std::vector<const Node*>& nodes() const { return nodes_; }
  bool empty() const { return nodes_.empty(); }

  // Places their parts in the workspace, from byte `start` on.
  std::vector<Parts> Place(const Graph& graph, int64_t start,
                           absl::FunctionRef<int64_t(ResultFor)> count) const;

  // Writes `kReductions`, Identity(n), Combine(n, a, b) and PartsOf(n), and a
  // bit for each in `kOfAll` and `kOfRows`.
  void Declare(Emitter& e, const std::vector<Parts>& parts) const;

  // The parameters of `Finish` that `Accumulate` uses.
  static std::string Parameters(int lanes);
  void Accumulate(Emitter& e, const FollowerIndices& indices) const;

 private:
  const Node* anchor_ = nullptr;
  std::vector<const Node*> nodes_;
  std::vector<ResultFor> kinds_;
};

}  // namespace sednn::gpu
