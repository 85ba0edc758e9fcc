#pragma once

#include <functional>

#include "cuda/codegen/emitter.h"

// A tiled template reaches its operands through lambdas that the emitter
// writes. They compute in the type `T`.
namespace sednn::gpu {

// Writes a lambda whose parameters are indices below `extents`, and then
// `result` if it has one.
void Lambda(Emitter& e, std::string_view name, const Dims& extents,
            bool takes_result, const std::function<void(const Index&)>& body);

void Return(Emitter& e, ValueId id, const Index& index);

// Stores the outputs that follow from `result`, which is the value `id`.
void StoreResult(Emitter& e, ValueId id, const Index& index);

Index Joined(Index index, const Index& more);

}  // namespace sednn::gpu
