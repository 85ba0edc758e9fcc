// The saved form of a description, which every release reads.
#pragma once

#include "frontend/core/description.h"

namespace sednn::frontend {

// Its ragged offset appears as that tensor's uid.
Json TensorToJson(const Spec& spec);
absl::StatusOr<Json> DescriptionToJson(const Description& given);
absl::StatusOr<Description> DescriptionFromJson(const Json& json);

// A hash of all but the names and, unless `with_shapes`, the dims and strides.
absl::StatusOr<uint64_t> KeyOf(const Description& description,
                               bool with_shapes);

}  // namespace sednn::frontend
