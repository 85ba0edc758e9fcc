// Every op, with its builder functions.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/ops/attention.h"
#include "dnn/ops/constant.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/norm.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "dnn/ops/window.h"

namespace sednn {

// Each with its default attributes.
absl::Span<const Op> AllOps();

// Ignores letter case. The error for a typo suggests the nearest name.
absl::StatusOr<Op> FindOp(std::string_view name);

}  // namespace sednn
