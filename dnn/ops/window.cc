#include "dnn/ops/window.h"

#include "dnn/ops/checks.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<TensorType> Window::Slide(TensorType x) const {
  for (size_t i = 0; i < taps.size(); ++i) {
    const int64_t padded = x.dims[i + 2] + padding[i] + padding_after[i];
    if (taps[i] < 1) return Invalid("the window is empty along axis %d", i + 2);
    const bool fits = padded > 0 && taps[i] - 1 <= (padded - 1) / dilation[i];
    x.dims[i + 2] =
        fits ? (padded - 1 - (taps[i] - 1) * dilation[i]) / stride[i] + 1 : 0;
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
