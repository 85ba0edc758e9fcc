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

// Writes a method whose parameters are indices below `extents`, and then
// `T result` if it takes one. The struct must have named the type `T`.
void Method(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, absl::FunctionRef<void(const Index&)> body);

void Return(Emitter& e, ValueId id, const Index& index);

// Stores the outputs that follow from `result`, which is the value `id`.
void StoreResult(Emitter& e, ValueId id, const Index& index);

Index Joined(Index index, const Index& more);

}  // namespace sednn::gpu
