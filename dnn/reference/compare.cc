#include "dnn/reference/compare.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "absl/strings/str_format.h"
#include "dnn/graph/elements.h"
#include "dnn/ops/ops.h"

namespace sednn {
namespace {

// A result that tensor cores give from TF32 or FP8 operands.
constexpr double kErrorOfShortProducts = 2e-3;

double ErrorOfOneOp(DType dtype) {
  switch (dtype) {
    case kF64:
      return 1e-13;
    case kF32:
      return 1e-5;
    case kF16:
      return 1e-3;
    case kBF16:
      return 6e-3;
    default:
      return 0;
  }
}

struct Error : Tolerance {
  double jump = 0;  // The relative size of a flip.
};

Error Inherited(const Node& node, const std::vector<Error>& errors) {
  Error worst;
  for (const ValueId id : node.operands) {
    worst.relative = std::max(worst.relative, errors[id].relative);
    worst.flips = std::max(worst.flips, errors[id].flips);
    worst.jump = std::max(worst.jump, errors[id].jump);
  }
  if (node.op.kind() <= OpKind::kIndexing) return worst;
  // Any other op may mix a flip into many results.
  return {{std::hypot(worst.relative, std::sqrt(worst.flips) * worst.jump)}};
}

double OwnError(const Graph& graph, const Node& node, bool tf32) {
  const OpKind kind = node.op.kind();
  if (kind == OpKind::kView || kind == OpKind::kConstant) return 0;
  const Types in = graph.types(node.operands);
  const Types out = graph.types(node.results);
  if (node.op.As<BlockQuantizeOp>()) return ErrorOfOneOp(kF32);
  // Those sums are f64 to keep a mean apart from the spread, not for their last
  // digits.
  const DType rounded = node.op.As<BatchNormSumsOp>()
                            ? AccumulatorType(in[0].dtype)
                            : out[0].dtype;
  double error = ErrorOfOneOp(rounded);
  if (in.empty() || error == 0) return error;

  // The error of one op allows for sums of this many terms.
  constexpr double kTerms = 4096;
  const double flops = node.op.Flops(in, out);
  const double terms = flops > 0
                           ? flops / 2 / static_cast<double>(out[0].elements())
                       : kind == OpKind::kReduction || kind == OpKind::kRowwise
                           ? static_cast<double>(in[0].elements()) /
                                 static_cast<double>(out.back().elements())
                           : 0;
  if (terms > kTerms && std::isfinite(terms)) {
    error = std::max(error, ErrorOfOneOp(AccumulatorType(rounded)) *
                                std::sqrt(terms / kTerms));
  }
  const bool shortened =
      IsMinifloat(in[0].dtype) || (tf32 && in[0].dtype == kF32);
  return flops > 0 && shortened ? std::max(error, kErrorOfShortProducts)
                                : error;
}

// FP8 attention rounds every probability, and a kernel may do so before or
// after it divides by their sum. So two results differ by about one rounding.
std::optional<double> ErrorOfFp8Attention(const Graph& graph, const Node& node,
                                          ValueId result) {
  const auto* op = node.op.As<AttentionOp>();
  if (op == nullptr || !op->is_fp8()) return std::nullopt;
  const ByName<ValueId> results = op->NamedResults(node.results);
  for (const std::string_view exact : {"next_state", "keep"}) {
    if (results.contains(exact) && results.at(exact) == result) return 0;
  }
  if (!op->backward && graph.type(result).rank() == 3)
    return kErrorOfShortProducts;
  int bits = FormatOf(graph.type(node.results[0]).dtype).mantissa_bits;
  for (const DType dtype : {op->dtype(), graph.type(node.operands[0]).dtype}) {
    bits = std::min(bits, FormatOf(dtype).mantissa_bits);
  }
  return std::ldexp(0.75, -bits);
}

// The number of steps that a value of a coarse type is above zero, at most.
double StepsOf(DType dtype) {
  if (IsFloat(dtype)) return 2 << FormatOf(dtype).mantissa_bits;
  return IsBoolean(dtype) ? 2 : dtype == kI4 ? 8 : 128;
}

Error ErrorOfResult(const Node& node, DType dtype, Error error, double own) {
  const auto* pointwise = node.op.As<PointwiseOp>();
  if (pointwise != nullptr && pointwise->mode->jumps && error.relative > 0) {
    error.flips += 2 * error.relative;
    error.jump = 1;
  }
  if (IsFloat(dtype) && !IsMinifloat(dtype)) {
    error.relative = std::hypot(error.relative, own);
    return error;
  }
  // A pooling compares its operand as it is, and a quantizer divides first.
  if (node.op.As<BlockQuantizeOp>()) error.relative += own;
  if (error.relative == 0) return error;
  const double steps = node.op.As<PoolOp>() ? 2 : StepsOf(dtype);
  return {{0, error.flips + error.relative * steps},
          std::max(error.jump, 2 / steps)};
}

}  // namespace

void Difference::Values::Add(double magnitude) {
  Merge({1, magnitude * magnitude, magnitude});
}

void Difference::Values::Merge(const Values& other) {
  count += other.count;
  squares += other.squares;
  largest = std::max(largest, other.largest);
}

void Difference::AddRow(const double* got, const double* want, int64_t count,
                        DType got_type) {
  Values wanted;  // Unlike a member, it can stay in registers.
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(got[i]) || !std::isfinite(want[i])) {
      // What is finite in f64 may rightly overflow another type.
      special_mismatches_ +=
          std::isnan(got[i])
              ? !std::isnan(want[i])
              : got[i] != RoundTo(got_type, want[i]) || std::isfinite(got[i]);
      continue;
    }
    wanted.Add(std::abs(want[i]));
    if (got[i] == want[i]) continue;
    const double error = std::abs(got[i] - want[i]);
    const int64_t exponent = (std::bit_cast<int64_t>(error) >> 52) - 1023;
    errors_[std::clamp<int64_t>(exponent, -40, 23) + 40].Add(error);
  }
  wanted_.Merge(wanted);
}

void Difference::Merge(const Difference& other) {
  for (size_t i = 0; i < errors_.size(); ++i)
    errors_[i].Merge(other.errors_[i]);
  wanted_.Merge(other.wanted_);
  special_mismatches_ += other.special_mismatches_;
}

Difference::Difference(const TensorView& got, const TensorView& want) {
  const StridedLoop loop(got.type.dims, {got.strides, want.strides});
  loop.Run([&](absl::Span<const int64_t> offsets, int64_t count) {
    double a[StridedLoop::kMaxRow];
    double b[StridedLoop::kMaxRow];
    ReadRow(got.type.dtype, got.data, offsets[0], loop.row_stride(0), count, a);
    ReadRow(want.type.dtype, want.data, offsets[1], loop.row_stride(1), count,
            b);
    AddRow(a, b, count, got.type.dtype);
  });
}

// Leaves out the largest errors, in up to this share of the elements.
Difference::Values Difference::ErrorsWithout(double share) const {
  double room = std::ceil(share * static_cast<double>(wanted_.count));
  Values rest;
  for (const Values& errors : std::views::reverse(errors_)) {
    room -= static_cast<double>(errors.count);
    if (room < 0) rest.Merge(errors);
  }
  return rest;
}

double Difference::relative_l2() const {
  const double squares = ErrorsWithout(0).squares;
  return squares == 0 ? 0 : std::sqrt(squares / wanted_.squares);
}

absl::Status Difference::Check(Tolerance tolerance, double magnitude) const {
  if (special_mismatches_ > 0) {
    return absl::DataLossError(absl::StrFormat(
        "%d elements differ in being NaN or infinite", special_mismatches_));
  }
  const Values errors = ErrorsWithout(tolerance.flips);
  const double least =
      static_cast<double>(wanted_.count) * magnitude * magnitude;
  const double relative =
      std::sqrt(errors.squares / std::max(wanted_.squares, least));
  if (relative > tolerance.relative) {
    return absl::DataLossError(
        absl::StrFormat("the relative error is %.2g, above %.2g", relative,
                        tolerance.relative));
  }
  if (errors.largest >
      2 * tolerance.relative * std::max(wanted_.largest, magnitude)) {
    return absl::DataLossError(absl::StrFormat(
        "an element is off by %.2g, among values of at most %.2g",
        errors.largest, wanted_.largest));
  }
  return absl::OkStatus();
}

std::vector<Tolerance> Tolerances(const Graph& graph, bool tf32) {
  std::vector<Error> errors(graph.values().size());
  for (const Node& node : graph.nodes()) {
    const Error inherited = Inherited(node, errors);
    const double own = OwnError(graph, node, tf32);
    for (const ValueId id : node.results) {
      const std::optional<double> fp8 = ErrorOfFp8Attention(graph, node, id);
      errors[id] =
          fp8 ? Error{{std::hypot(inherited.relative, *fp8)}}
              : ErrorOfResult(node, graph.type(id).dtype, inherited, own);
    }
  }
  std::vector<Tolerance> tolerances;
  for (const Port& port : graph.outputs())
    tolerances.push_back(errors[port.value]);
  return tolerances;
}

}  // namespace sednn
