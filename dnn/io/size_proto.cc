#include "dnn/io/size_proto.h"

#include "support/status.h"

namespace sednn {

void ToProto(const Size& size, const std::vector<int>& number,
             GraphProto::Size& proto) {
  if (size.kind() == Size::Kind::kCall) {
    ToProto(size.left(), number, proto);
    ToProto(size.right(), number, proto);
  }
  GraphProto::Size::Part& part = *proto.add_parts();
  if (const auto literal = size.number()) {
    part.set_number(*literal);
  } else if (size.kind() == Size::Kind::kNamed) {
    part.set_name(size.name());
  } else if (size.kind() == Size::Kind::kDim) {
    part.mutable_dim()->set_value(number[size.value()]);
    part.mutable_dim()->set_axis(size.axis());
  } else {
    part.mutable_call()->set_function(size.name());
  }
}

void ToProto(const Sizes& sizes, const std::vector<int>& number,
             GraphProto::Sizes& proto) {
  for (const Size& size : sizes) ToProto(size, number, *proto.add_values());
}

absl::StatusOr<Size> FromProto(const GraphProto::Size& proto) {
  Sizes stack;
  for (const GraphProto::Size::Part& part : proto.parts()) {
    if (part.has_number()) {
      stack.emplace_back(part.number());
    } else if (part.has_name()) {
      stack.push_back(Size::Named(part.name()));
    } else if (part.has_dim()) {
      stack.push_back(Size::Dim(part.dim().value(), part.dim().axis()));
    } else if (part.has_call() && stack.size() >= 2) {
      const Size right = stack.back();
      stack.pop_back();
      ASSIGN_OR_RETURN(stack.back(),
                       Size::Call(part.call().function(), stack.back(), right));
    } else {
      return Invalid("a size is malformed");
    }
  }
  if (stack.size() != 1) return Invalid("a size is malformed");
  return stack[0];
}

absl::StatusOr<Sizes> FromProto(const GraphProto::Sizes& proto) {
  Sizes sizes;
  for (const GraphProto::Size& size : proto.values()) {
    ASSIGN_OR_RETURN(sizes.emplace_back(), FromProto(size));
  }
  return sizes;
}

}  // namespace sednn
