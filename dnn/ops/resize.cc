#include "dnn/ops/resize.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "dnn/ops/window.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 30;  // So that products fit an i64.

// For each place of y along one axis: a place of x, and its weight unless that
// is 1.
struct Source {
  Value index;
  Value weight;
};

// Coordinates are fractions of integers, so that every device picks the same
// neighbours.
std::vector<Source> Sources(const ResizeOptions& options, Value place,
                            DType dtype, int64_t x_size, int64_t y_size) {
  const auto from = static_cast<double>(x_size);
  const auto to = static_cast<double>(y_size);
  if (!options.linear) return {{place * from / to}};
  const double denominator =
      options.align_corners ? std::max(to - 1, 1.0) : 2 * to;
  const Value numerator = options.align_corners
                              ? place * (from - 1)
                              : Relu((place * 2 + 1) * from - to);
  const Value left = numerator / denominator;
  const Value rest = Pointwise("mod", {numerator, denominator});
  const Value share = Convert(rest, dtype) / denominator;
  return {{left, 1 - share}, {Pointwise("min", {left + 1, from - 1}), share}};
}

// Makes `weights` broadcast against `terms`, from `axis` on.
Value Along(Value weights, Value terms, int axis) {
  Dims dims = weights.dims();
  dims.resize(std::max(terms.type().rank() - axis, 0), 1);
  return Reshape(weights, dims);
}

// The gradient along one axis. Sources never decrease, so the places of dy that
// read a place of x lie together, and a window around them finds them all.
Value GatheredGradient(const ResizeOptions& options, Value dy, int axis,
                       int64_t x_size) {
  GraphBuilder& b = *dy.builder();
  const int64_t y_size = dy.dims()[axis];
  const int64_t from = options.align_corners ? x_size - 1 : x_size;
  const int64_t to = options.align_corners ? y_size - 1 : y_size;
  const Value place = Iota(b, {{x_size, 1}, 0, kI64});
  const int64_t divisor = std::max<int64_t>(from, 1);
  const auto scaled = [&](Value n) {
    return n * static_cast<double>(to) / static_cast<double>(divisor);
  };
  // Starts are rounded down, so a window has one place to spare.
  Value start = scaled(options.linear ? Relu(place - 1) : place);
  int64_t window = CeilDiv((options.linear ? 2 : 1) * to, divisor) + 1;
  if (options.linear && !options.align_corners) {
    // All that lie before the first centre of x read its first two places.
    start = Select(Pointwise("cmp_gt", {place, 1.0}),
                   Relu(scaled(Relu(place * 2 - 1)) - 1) / 2, 0.0);
    window = std::max(window, CeilDiv(5 * to, 2 * divisor));
  }
  window = std::min(window, y_size);
  const Value taps =
      Pointwise("min", {start, static_cast<double>(y_size - window)}) +
      Iota(b, {{1, window}, 1, kI64});
  Value reads;
  Value weight;
  for (const Source& source :
       Sources(options, taps, dy.dtype(), x_size, y_size)) {
    const Value is_mine = Pointwise("cmp_eq", {source.index, place});
    reads = reads ? Pointwise("logical_or", {reads, is_mine}) : is_mine;
    if (!source.weight) continue;
    const Value own = Select(is_mine, source.weight, 0.0);
    weight = weight ? weight + own : own;
  }
  // A place that does not read x must not pass on its NaN.
  Value terms = Gather(dy, Select(reads, taps, -1.0), axis);
  if (weight) terms = terms * Along(weight, terms, axis);
  return ReduceSum(terms, {{axis + 1}});
}

// The gradient of nearest resizing by whole factors, if they are: the sum of
// each pixel's copies.
Value SumOfCopies(Value dy, const Dims& size) {
  Dims dims = {dy.dims()[0], dy.dims()[1]};
  Dims copies;
  for (const int64_t small : size) {
    const int64_t large = dy.dims()[2 + copies.size()];
    if (large % small != 0) return {};
    dims.insert(dims.end(), {small, large / small});
    copies.push_back(std::ssize(dims) - 1);
  }
  return ReduceSum(Reshape(dy, dims), {copies});
}

}  // namespace

const OpInfo& ResizeOp::Info() const {
  static const OpInfo forward = {
      "resize",
      OpKind::kShorthand,
      {{"x"}},
      "Gives the 1 to 3 spatial axes of x the sizes `size`. Place i reads x at "
      "⌊i in / out⌋, or with `linear`, between the neighbours of (i + ½) in / "
      "out - ½. `align_corners` makes that i (in - 1) / (out - 1)."};
  static const OpInfo gradient = {"resize_backward",
                                  OpKind::kShorthand,
                                  {{"dy"}},
                                  "Its gradient, where `size` is that of x.",
                                  {"dx"}};
  return backward ? gradient : forward;
}

absl::StatusOr<Types> ResizeOp::Infer(const OperandTypes& in) {
  TensorType result = in[0];
  const std::string_view name = Info().operands[0].name;
  RETURN_IF_ERROR(CheckFloat(name, result));
  RETURN_IF_ERROR(CheckImage(name, result));
  RETURN_IF_ERROR(ExpandList("size", size, result.rank() - 2, 0, 1));
  if (align_corners && !linear) return Invalid("align_corners needs linear");
  for (size_t i = 0; i < size.size(); ++i) {
    int64_t& own = result.dims[i + 2];
    if (own == 0 || std::max(own, size[i]) > kMaxSize) {
      return Invalid("the spatial sizes of %v and %s must be in [1, 2^30]",
                     in[0], ToString(size));
    }
    own = size[i];
  }
  return Types{result};
}

std::vector<Value> ResizeOp::Decompose(const std::vector<Value>& in) const {
  if (const Value sum =
          backward && !linear ? SumOfCopies(in[0], size) : Value())
    return {sum};
  Value value = Widen(in[0]);
  for (int axis = 2; axis < in[0].type().rank(); ++axis) {
    if (value.dims().empty()) break;  // The builder has failed.
    const int64_t before = value.dims()[axis];
    const int64_t after = size[axis - 2];
    if (before == after) continue;
    if (backward) {
      value = GatheredGradient(*this, value, axis, after);
      continue;
    }
    const Value place = Iota(*value.builder(), {{after}, 0, kI64});
    Value sum;
    for (const auto [index, weight] :
         Sources(*this, place, value.dtype(), before, after)) {
      Value term = Gather(value, index, axis);
      if (weight) term = term * Along(weight, term, axis);
      sum = sum ? sum + term : term;
    }
    value = sum;
  }
  return {Convert(value, in[0].dtype())};
}

std::vector<Op> ResizeOps() { return {ResizeOp{}, ResizeOp{{}, true}}; }

Value Resize(Value x, Dims size, ResizeOptions options) {
  return Apply(ResizeOp{options, /*backward=*/false, std::move(size)}, {x})[0];
}

Value ResizeBackward(Value dy, Dims size, ResizeOptions options) {
  return Apply(ResizeOp{options, /*backward=*/true, std::move(size)}, {dy})[0];
}

}  // namespace sednn
