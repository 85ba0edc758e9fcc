#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/size.h"
#include "proto/graph.pb.h"

namespace sednn {

// `number` gives each value's number in the proto.
void ToProto(const Size& size, const std::vector<int>& number,
             GraphProto::Size& proto);
void ToProto(const Sizes& sizes, const std::vector<int>& number,
             GraphProto::Sizes& proto);

// For a builder that has added its values in the proto's order.
absl::StatusOr<Size> FromProto(const GraphProto::Size& proto);
absl::StatusOr<Sizes> FromProto(const GraphProto::Sizes& proto);

}  // namespace sednn
