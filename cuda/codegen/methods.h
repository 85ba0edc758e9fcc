// A hand-written kernel of cuda/device is a template over a problem: a struct
// of constants, and of methods that load and store. These write its members.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "cuda/codegen/emitter.h"

namespace sednn::gpu {

template <typename Value>
void ConstantMember(Emitter& e, std::string_view type, std::string_view name,
                    const Value& value) {
  e.Line("static constexpr ", type, " ", name, " = ", value, ";");
}

// `name()` gives a size, which with dynamic shapes is an argument.
void SizeMethod(Emitter& e, std::string_view name, int64_t size);

// A method's parameters: `before`, an index below each of `extents`, and
// `after`.
struct Signature {
  std::string_view name;
  std::string before;
  Dims extents;
  // If set, the method takes so many neighbours, from the last index on, which
  // is a multiple of it.
  int lanes = 0;
  std::string after;
};
void Method(Emitter& e, const Signature& signature,
            absl::FunctionRef<void(const Index&)> body);

// One that has `T result` after its indices, or nothing. The struct must have
// named the type `T`.
void Method(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, absl::FunctionRef<void(const Index&)> body);

// A parameter that picks one of several methods of the same name.
inline std::string Tag(int n) { return absl::StrCat("Constant<", n, ">"); }

// An expression that picks among `choices` by the variable `index`.
std::string Choice(std::string_view index,
                   const std::vector<std::string>& choices);

void Return(Emitter& e, ValueId id, const Index& index);

// Stores the outputs that follow from `result`, which is the value `id`.
void StoreResult(Emitter& e, ValueId id, const Index& index);

Index Joined(Index index, const Index& more);

// With `entries` in place of that of `axis`.
Index Spliced(Index index, int64_t axis, const Index& entries);

}  // namespace sednn::gpu
