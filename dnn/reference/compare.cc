#include "dnn/reference/compare.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>
#include <utility>

#include "absl/strings/str_format.h"
#include "dnn/graph/elements.h"
#include "dnn/graph/small_types.h"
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

// However deep the graph, at most these shares of a result are excused.
constexpr double kMostFlips = 0.125;
constexpr double kMostRoundings = 0.5;

struct Error {
  Tolerance tolerance = {.jump = 0};
  // The relative L2 error that the flips make, for an op that mixes elements.
  double noise = 0;
};

// The number of steps that a value of a coarse type is above zero, at most.
double StepsOf(DType dtype) {
  if (IsFloat(dtype)) return 2 << FormatOf(dtype).mantissa_bits;
  return dtype == kI4 ? 8 : 128;
}

void AddFlips(double share, double jump, Error& error) {
  Tolerance& t = error.tolerance;
  t.flips = std::min(t.flips + share, kMostFlips);
  t.jump = std::max(t.jump, jump);
}

// Arithmetic on a rounded value hides its steps, which become flips.
Error AfterArithmetic(Error error, DType dtype) {
  Tolerance& t = error.tolerance;
  if (!std::exchange(t.rounded, false)) return error;
  const double steps = StepsOf(dtype);
  const double noise = std::sqrt(std::min(t.relative * steps, 1.0)) * 2 / steps;
  if (IsFloat(dtype)) {
    AddFlips(t.relative * steps, 2 / steps, error);
    error.noise = std::hypot(error.noise, noise);
  } else {
    // Integers near 0 flip seldom and far. Large ones flip often, by so little
    // that it is one more error.
    constexpr double kNearZero = 8;
    AddFlips(t.relative * kNearZero, 1, error);
    t.relative = std::hypot(t.relative, noise);
  }
  return error;
}

Error Inherited(const Graph& graph, const Node& node,
                const std::vector<Error>& errors) {
  const OpKind kind = node.op.kind();
  const bool copies = kind == OpKind::kView || kind == OpKind::kIndexing;
  Error worst;
  Tolerance& t = worst.tolerance;
  for (const ValueId id : node.operands) {
    const DType dtype = graph.type(id).dtype;
    const Error error = copies && dtype == graph.type(node.results[0]).dtype
                            ? errors[id]
                            : AfterArithmetic(errors[id], dtype);
    t.relative = std::max(t.relative, error.tolerance.relative);
    t.flips = std::max(t.flips, error.tolerance.flips);
    t.jump = std::max(t.jump, error.tolerance.jump);
    t.rounded |= error.tolerance.rounded;
    worst.noise = std::max(worst.noise, error.noise);
  }
  if (kind <= OpKind::kIndexing) return worst;
  // Any other op may mix a flip into many results.
  return {{.relative = std::hypot(t.relative, worst.noise), .jump = 0}};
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

// How many other values each of a result's elements was compared with, to the
// effect that an error may change it wholly. 0 if it is computed instead.
double Rivals(const Graph& graph, const Node& node, ValueId result) {
  const Op& op = node.op;
  if (const auto* sort = op.As<SortOp>(); sort && result == node.results[1])
    return static_cast<double>(graph.type(node.operands[0]).dims[sort->axis]);
  const DType dtype = graph.type(result).dtype;
  return IsBoolean(dtype) || op.As<ArgExtremeOp>() ||
         (op.As<PoolOp>() && !IsFloat(dtype));
}

Error ErrorOfResult(const Graph& graph, const Node& node, ValueId result,
                    Error error, double own) {
  const DType dtype = graph.type(result).dtype;
  Tolerance& t = error.tolerance;
  const auto* pointwise = node.op.As<PointwiseOp>();
  const bool is_coarse = !IsFloat(dtype) || IsMinifloat(dtype);
  const double rivals = Rivals(graph, node, result);
  const bool chooses = rivals > 0;
  const bool copies =
      node.op.kind() == OpKind::kView || node.op.kind() == OpKind::kIndexing;
  if (!copies && t.relative > 0 &&
      (chooses || (pointwise != nullptr && pointwise->mode->jumps))) {
    const double share = 2 * t.relative * std::max(rivals, 1.0);
    AddFlips(share, 1, error);
    error.noise = std::hypot(error.noise, std::sqrt(std::min(share, 1.0)));
  }
  if (chooses) {
    t.relative = 0;
  } else if (!is_coarse) {
    t.relative = std::hypot(t.relative, own);
  } else if (!copies) {
    // A quantizer divides first.
    if (node.op.As<BlockQuantizeOp>()) t.relative += own;
    t.rounded = t.relative > 0;
  }
  return error;
}

// The gap between `a` and the next number of its type towards `b`. 0 for a type
// whose rounding is an error like any other.
double StepBetween(DType dtype, double a, double b) {
  if (!IsFloat(dtype)) return IsBoolean(dtype) ? 0 : 1;
  if (!IsMinifloat(dtype)) return 0;
  const double least = Decode(dtype, 1);
  const double smaller = std::max(std::min(std::abs(a), std::abs(b)), least);
  return std::max(least, std::ldexp(1.0, std::ilogb(smaller) -
                                             FormatOf(dtype).mantissa_bits));
}

double Distance(double a, double b) { return std::abs(a - b); }

double Distance(int64_t a, int64_t b) {
  return static_cast<double>(static_cast<uint64_t>(std::max(a, b)) -
                             static_cast<uint64_t>(std::min(a, b)));
}

}  // namespace

void Difference::Magnitudes::Add(double magnitude) {
  Merge({1, magnitude * magnitude, magnitude});
}

void Difference::Magnitudes::Merge(const Magnitudes& other) {
  count += other.count;
  squares += other.squares;
  largest = std::max(largest, other.largest);
}

void Difference::Histogram::Add(double error) {
  const int64_t exponent = (std::bit_cast<int64_t>(error) >> 52) - 1023;
  by_exponent_[std::clamp<int64_t>(exponent, -40, 23) + 40].Add(error);
}

void Difference::Histogram::Merge(const Histogram& other) {
  for (size_t i = 0; i < by_exponent_.size(); ++i)
    by_exponent_[i].Merge(other.by_exponent_[i]);
}

auto Difference::Histogram::WithoutLargest(double count) const -> Magnitudes {
  Magnitudes rest;
  for (const Magnitudes& errors : std::views::reverse(by_exponent_)) {
    count -= static_cast<double>(errors.count);
    if (count < 0) rest.Merge(errors);
  }
  return rest;
}

template <typename T>
void Difference::AddRow(const T* got, const T* want, int64_t count) {
  // Unlike members, these can stay in registers.
  Magnitudes wanted;
  int64_t zeros = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto a = static_cast<double>(got[i]);
    const auto b = static_cast<double>(want[i]);
    if (!std::isfinite(a) || !std::isfinite(b)) {
      // What is finite in f64 may rightly overflow another type.
      special_mismatches_ += std::isnan(a)
                                 ? !std::isnan(b)
                                 : a != RoundTo(dtype_, b) || std::isfinite(a);
      continue;
    }
    wanted.Add(std::abs(b));
    zeros += b == 0;
    if (got[i] == want[i]) continue;
    const double error = Distance(got[i], want[i]);
    errors_.Add(error);
    if (const double step = StepBetween(dtype_, a, b); step > 0 && error > step)
      past_a_step_.Add(error - step);
  }
  wanted_.Merge(wanted);
  wanted_zeros_ += zeros;
}

void Difference::Merge(const Difference& other) {
  dtype_ = other.dtype_;
  errors_.Merge(other.errors_);
  past_a_step_.Merge(other.past_a_step_);
  wanted_.Merge(other.wanted_);
  wanted_zeros_ += other.wanted_zeros_;
  special_mismatches_ += other.special_mismatches_;
}

Difference::Difference(const TensorView& got, const TensorView& want)
    : dtype_(got.type.dtype) {
  const StridedLoop loop(got.type.dims, {got.strides, want.strides});
  const auto add_rows = [&]<typename T>() {
    loop.Run([&](const StridedLoop::Visit& visit) {
      T a[StridedLoop::kMaxRow];
      T b[StridedLoop::kMaxRow];
      ReadBlock(got.type.dtype, got.data, visit.In(0), a);
      ReadBlock(want.type.dtype, want.data, visit.In(1), b);
      AddRow(a, b, visit.count);
    });
  };
  if (got.type.dtype == kI64 && want.type.dtype == kI64) {
    add_rows.operator()<int64_t>();
  } else {
    add_rows.operator()<double>();
  }
}

double Difference::relative_l2() const {
  const double squares = errors_.WithoutLargest(0).squares;
  return squares == 0 ? 0 : std::sqrt(squares / wanted_.squares);
}

// Never so many that a sparse result could be all zeros, or a mask all ones.
double Difference::FlipsAllowed(Tolerance tolerance) const {
  int64_t rare = wanted_.count - wanted_zeros_;
  if (IsBoolean(dtype_)) rare = std::min(rare, wanted_zeros_);
  return std::min(
      std::ceil(tolerance.flips * static_cast<double>(wanted_.count)),
      std::ceil(static_cast<double>(rare + 1) / 2));
}

// A value crosses a step about as often as its error is a share of one.
double Difference::RoundingsAllowed(Tolerance tolerance) const {
  if (!tolerance.rounded) return 0;
  const double steps = IsFloat(dtype_) ? StepsOf(dtype_) : wanted_.largest + 1;
  return FlipsAllowed(
      {.flips = std::min(tolerance.relative * steps, kMostRoundings)});
}

absl::Status Difference::Check(Tolerance tolerance, double magnitude) const {
  if (special_mismatches_ > 0) {
    return absl::DataLossError(absl::StrFormat(
        "%d elements differ in being NaN or infinite", special_mismatches_));
  }
  const double least =
      static_cast<double>(wanted_.count) * magnitude * magnitude;
  const double flips = FlipsAllowed(tolerance);
  const Histogram& unrounded = tolerance.rounded ? past_a_step_ : errors_;
  const Magnitudes rest = unrounded.WithoutLargest(flips);
  const Magnitudes all = unrounded.WithoutLargest(0);
  const double squares = std::max(
      rest.squares,
      errors_.WithoutLargest(flips + RoundingsAllowed(tolerance)).squares);
  // What is excused leaves the norm too, or a few large values would hide all.
  constexpr double kLeastKept = 1e-2;
  const double norm = std::max({wanted_.squares - (all.squares - rest.squares),
                                kLeastKept * wanted_.squares, least});
  const double relative = std::sqrt(squares / norm);
  if (relative > tolerance.relative) {
    return absl::DataLossError(
        absl::StrFormat("the relative error is %.2g, above %.2g", relative,
                        tolerance.relative));
  }
  const double range = 2 * std::max(wanted_.largest, magnitude);
  const double longest_jump =
      std::max(tolerance.jump * range, IsFloat(dtype_) ? 0.0 : 1.0);
  const double explained = tolerance.relative * range;
  if (rest.largest > explained || all.largest > explained + longest_jump) {
    return absl::DataLossError(absl::StrFormat(
        "an element is off by %.2g, among values of at most %.2g",
        errors_.WithoutLargest(0).largest, wanted_.largest));
  }
  return absl::OkStatus();
}

std::vector<Tolerance> Tolerances(const Graph& graph, bool tf32) {
  std::vector<Error> errors(graph.values().size());
  for (const Node& node : graph.nodes()) {
    const Error inherited = Inherited(graph, node, errors);
    const double own = OwnError(graph, node, tf32);
    for (const ValueId id : node.results) {
      const std::optional<double> fp8 = ErrorOfFp8Attention(graph, node, id);
      errors[id] = fp8 ? Error{{.relative = std::hypot(
                                    inherited.tolerance.relative, *fp8),
                                .jump = 0}}
                       : ErrorOfResult(graph, node, id, inherited, own);
    }
  }
  std::vector<Tolerance> tolerances;
  for (const Port& port : graph.outputs())
    tolerances.push_back(errors[port.value].tolerance);
  return tolerances;
}

}  // namespace sednn
