#include "dnn/reference/compare.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "absl/strings/str_format.h"
#include "dnn/graph/elements.h"

namespace sednn {
namespace {

double ErrorOfOneOp(DType dtype, bool tf32) {
  switch (dtype) {
    case kF64:
      return 1e-13;
    case kF32:
      return tf32 ? 2e-3 : 1e-5;  // Allows for sums of thousands of terms.
    case kF16:
      return 1e-3;
    case kBF16:
      return 6e-3;
    default:
      return 0;
  }
}

}  // namespace

void Difference::Add(double got, double want) {
  if (!std::isfinite(got) || !std::isfinite(want)) {
    special_mismatches_ +=
        got != want && !(std::isnan(got) && std::isnan(want));
    return;
  }
  const double error = std::abs(got - want);
  error_squares_ += error * error;
  want_squares_ += want * want;
  largest_error_ = std::max(largest_error_, error);
  largest_want_ = std::max(largest_want_, std::abs(want));
}

void Difference::Merge(const Difference& other) {
  error_squares_ += other.error_squares_;
  want_squares_ += other.want_squares_;
  largest_error_ = std::max(largest_error_, other.largest_error_);
  largest_want_ = std::max(largest_want_, other.largest_want_);
  special_mismatches_ += other.special_mismatches_;
}

void Difference::Add(const TensorView& got, const TensorView& want,
                     const ThreadPool* pool) {
  const StridedLoop loop(got.type.dims, {got.strides, want.strides});
  std::mutex mutex;
  loop.Run(
      [&](absl::Span<const int64_t> offsets, int64_t count) {
        double a[StridedLoop::kMaxRow];
        double b[StridedLoop::kMaxRow];
        ReadRow(got.type.dtype, got.data, offsets[0], loop.row_stride(0), count,
                a);
        ReadRow(want.type.dtype, want.data, offsets[1], loop.row_stride(1),
                count, b);
        Difference row;
        for (int64_t i = 0; i < count; ++i) row.Add(a[i], b[i]);
        const std::scoped_lock lock(mutex);
        Merge(row);
      },
      pool);
}

double Difference::relative_l2() const {
  return error_squares_ == 0 ? 0 : std::sqrt(error_squares_ / want_squares_);
}

absl::Status Difference::Check(double tolerance) const {
  if (special_mismatches_ > 0) {
    return absl::DataLossError(absl::StrFormat(
        "%d elements differ in being NaN or infinite", special_mismatches_));
  }
  if (relative_l2() > tolerance) {
    return absl::DataLossError(absl::StrFormat(
        "the relative error is %.2g, above %.2g", relative_l2(), tolerance));
  }
  if (largest_error_ > 2 * tolerance * largest_want_) {
    return absl::DataLossError(absl::StrFormat(
        "an element is off by %.2g, among values of at most %.2g",
        largest_error_, largest_want_));
  }
  return absl::OkStatus();
}

std::vector<double> Tolerances(const Graph& graph, bool tf32) {
  std::vector<double> error(graph.values().size());
  for (const Node& node : graph.nodes()) {
    double inherited = 0;
    for (const ValueId id : node.operands) {
      inherited = std::max(inherited, error[id]);
    }
    const bool moves_only =
        node.op.kind() == OpKind::kView || node.op.kind() == OpKind::kConstant;
    const bool multiplies = node.op.Flops(graph.types(node.operands),
                                          graph.types(node.results)) > 0;
    const double own = moves_only
                           ? 0
                           : ErrorOfOneOp(graph.type(node.results[0]).dtype,
                                          tf32 && multiplies);
    for (const ValueId id : node.results) {
      error[id] = std::hypot(inherited, own);
    }
  }
  std::vector<double> tolerances;
  for (const Port& port : graph.outputs()) {
    tolerances.push_back(error[port.value]);
  }
  return tolerances;
}

}  // namespace sednn
