// For a graph whose sizes change from call to call.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "dnn/dnn_support.h"

namespace sednn {

template <typename Entry>
class ExecutableCache;

namespace dnn {

struct Shape {
  Dims dims;
  std::optional<Dims> strides;  // Unset: dense, in the port's order of axes.
};
using ShapesByUid = std::map<int64_t, Shape>;

// The same ops on inputs of other shapes. An output's dims follow, and must
// agree if they are given. Numbers keep their values, a default scale too. It
// refuses to change the operand of an op with sizes among its attributes, as
// `reshape`, or an input behind a `bn_finalize`, or to grow an axis on which an
// iota or a draw has size 1.
absl::StatusOr<Graph> WithShapes(const Graph& graph, const ShapesByUid& shapes);

// The executables of the shapes that were asked for last. With
// `CompileOptions::dynamic_shapes` they share sednn's own kernels. Thread-safe.
class ShapeCache {
 public:
  // Borrows `dnn`.
  ShapeCache(const DnnSupport& dnn, CompileOptions options,
             size_t capacity = 64);
  ~ShapeCache();

  // Compiles the graph, unless an equal one is kept.
  absl::StatusOr<Executable> For(const Graph& graph) const;

 private:
  const DnnSupport& dnn_;
  CompileOptions options_;
  std::unique_ptr<ExecutableCache<Executable>> executables_;
};

}  // namespace dnn
}  // namespace sednn
