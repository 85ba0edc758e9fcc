#include "dnn/ops/window.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<TensorType> Window::Slide(TensorType x) const {
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t padded = x.dims[i + 2] + padding[i] + padding_after[i];
    if (taps[i] < 1 || padded < 1 || taps[i] - 1 > (padded - 1) / dilation[i]) {
      return Invalid(
          "a window of %d with dilation %d does not fit axis %d of x, whose "
          "size with padding is %d",
          taps[i], dilation[i], i + 2, padded);
    }
    const int64_t reach = (taps[i] - 1) * dilation[i] + 1;
    x.dims[i + 2] = (padded - reach) / stride[i] + 1;
  }
  return x;
}

absl::Status CheckImage(std::string_view name, const TensorType& x) {
  RETURN_IF_ERROR(x.Validate());
  if (x.rank() >= 3 && x.rank() <= 5) return absl::OkStatus();
  return Invalid(
      "%s must be [N, C, spatial...] with 1 to 3 spatial axes, got %v", name,
      x);
}

absl::Status ExpandPadding(Dims& before, Dims& after, int axes) {
  RETURN_IF_ERROR(ExpandList("padding", before, axes, 0, 0));
  if (after.empty()) after = before;
  return ExpandList("padding_after", after, axes, 0, 0);
}

}  // namespace sednn
