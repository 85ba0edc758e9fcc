#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/program/executable_cache.h"

namespace sednn {

// The inside of `Executable::At`: it makes the executables for other sizes, and
// keeps those that were used last. Thread-safe.
class Specializer {
 public:
  // `example`, with a specializer if its graph has named sizes. Of
  // `options`, those of the cache are kept for later compilations.
  static Executable Attach(const Target& target, Executable example,
                           const CompileOptions& options);

  // The same for the result of `Bind` on this specializer's example.
  Executable AttachToBound(Executable example) const;

  absl::StatusOr<Executable> At(const SizeValues& sizes,
                                const SpecializeOptions& options);

 private:
  class Precedents;

  Specializer(std::shared_ptr<Precedents> precedents, Executable example);

  absl::StatusOr<Executable> BindLikeExample(const Executable& specialized,
                                             const Allocator& allocator);

  std::shared_ptr<Precedents> precedents_;  // Shared by all sets of weights.
  Executable example_;                      // It has no specializer.
  ExecutableCache<> by_sizes_;
  // Bound executables whose folded weights others can share, by `FoldingKey`.
  ExecutableCache<> by_folding_;
};

}  // namespace sednn
