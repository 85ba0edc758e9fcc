#include "dnn/compiler/rewrites/attention/place.h"

#include <algorithm>
#include <set>

#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"

namespace sednn::spelled {
namespace {

void Append(Runs& runs, Run run) {
  if (run.size == 1) return;
  if (runs.empty() || runs.back().stride != run.end()) {
    runs.push_back(run);
  } else {
    runs.back() = {runs.back().size * run.size, run.stride};
  }
}

// The strides at which an axis or a run begins or ends.
std::set<int64_t> Cuts(const Dims& frame, const Place& place) {
  std::set<int64_t> cuts = {1};
  for (size_t axis = 0; axis < frame.size(); ++axis)
    cuts.insert(Product(absl::MakeSpan(frame).subspan(axis)));
  for (const Run& run : place.runs) cuts.insert({run.stride, run.end()});
  return cuts;
}

// `extents`, split into factors that the tensor either has or lacks.
struct Factors {
  Factors(const Place& place, const Dims& frame, const Dims& extents) {
    std::set<int64_t> cuts = Cuts(frame, place);
    Runs kept;
    int64_t end = Product(frame);
    for (size_t axis = 0; axis < frame.size(); end /= frame[axis++]) {
      kept.push_back({extents[axis], end / extents[axis]});
      cuts.insert(kept.back().stride);
    }
    const auto split = [&](const Runs& runs) {
      Runs parts;
      for (const Run& run : runs) {
        for (auto cut = cuts.find(run.end()); *cut > run.stride; --cut)
          parts.push_back({*cut / *std::prev(cut), *std::prev(cut)});
      }
      return parts;
    };
    const Runs own = split(place.runs);
    for (const Run& run : own) own_sizes.push_back(run.size);
    for (const Run& run : split(kept)) {
      const auto found = std::ranges::find(own, run);
      if (found == own.end()) {
        lacking.push_back(std::ssize(sizes));
      } else {
        order.push_back(found - own.begin());
      }
      sizes.push_back(run.size);
    }
  }

  Dims sizes;      // In the frame's order.
  Dims lacking;    // Positions in `sizes`.
  Dims own_sizes;  // In the tensor's order.
  Dims order;      // Transposes those into the frame's.
};

}  // namespace

Place Place::OfAxes(const std::vector<Runs>& axes) {
  Place place;
  for (const Runs& axis : axes) {
    place.dims.push_back(1);
    for (const Run& run : axis) {
      place.dims.back() *= run.size;
      Append(place.runs, run);
    }
  }
  return place;
}

Place Place::RowMajor(const Dims& dims) {
  return {dims, OfAxes({{{Product(dims), 1}}}).runs};
}

std::optional<std::vector<Runs>> Place::Axes() const {
  std::vector<Runs> axes;
  Runs rest = runs;
  auto next = rest.begin();
  for (int64_t size : dims) {
    Runs& axis = axes.emplace_back();
    while (size > 1) {
      const int64_t taken = std::min(size, next->size);
      if (size % taken != 0 || next->size % taken != 0) return std::nullopt;
      size /= taken;
      next->size /= taken;
      axis.push_back({taken, next->end()});
      if (next->size == 1) ++next;
    }
  }
  return axes;
}

std::optional<Place> Place::Transposed(const Dims& order) const {
  const auto axes = Axes();
  if (!axes) return std::nullopt;
  return OfAxes(Permute(*axes, order));
}

std::optional<Place> Place::Narrowed(const Dims& smaller) const {
  if (Product(smaller) == Product(dims)) return Place{smaller, runs};
  auto axes = Axes();
  if (!axes) return std::nullopt;
  axes->erase(axes->begin(), axes->end() - std::ssize(smaller));
  for (size_t axis = 0; axis < smaller.size(); ++axis) {
    if (smaller[axis] == 1) (*axes)[axis].clear();
  }
  return OfAxes(*axes);
}

std::optional<Place> Place::OfOperand(const Graph& graph, const Node& node,
                                      int position) const {
  if (const auto* transpose = node.op.As<TransposeOp>())
    return Transposed(InversePermutation(transpose->order));
  if (node.op.kind() != OpKind::kPointwise && !node.op.As<ReshapeOp>() &&
      !node.op.As<BroadcastOp>()) {
    return std::nullopt;
  }
  return Narrowed(graph.type(node.operands[position]).dims);
}

std::optional<Place> Place::OfResult(const Graph& graph,
                                     const Node& node) const {
  const TensorType& result = graph.type(node.results[0]);
  if (const auto* transpose = node.op.As<TransposeOp>())
    return Transposed(transpose->order);
  if (const auto* reduce = node.op.As<ReduceOp>()) {
    Dims kept = dims;
    for (const int64_t axis : reduce->axes) kept[axis] = 1;
    const std::optional<Place> rest = Narrowed(kept);
    if (!rest) return std::nullopt;
    return Place{result.dims, rest->runs};
  }
  if (result.elements() != Product(dims)) return std::nullopt;
  return Place{result.dims, runs};
}

bool Place::Varies(int64_t low, int64_t high) const {
  return std::ranges::any_of(runs, [&](const Run& run) {
    return std::max(run.stride, low) < std::min(run.end(), high);
  });
}

bool Place::Covers(const Place& other) const {
  Runs sorted = runs;
  std::ranges::sort(sorted, {}, &Run::stride);
  int64_t gap = 1;
  for (const Run& run : sorted) {
    if (other.Varies(gap, run.stride)) return false;
    gap = run.end();
  }
  return !other.Varies(gap, INT64_MAX);
}

std::optional<Dims> ExtentsIn(const Dims& frame, const Place& place) {
  const std::set<int64_t> cuts = Cuts(frame, place);
  const auto uneven = [](int64_t low, int64_t high) { return high % low != 0; };
  if (std::ranges::adjacent_find(cuts, uneven) != cuts.end())
    return std::nullopt;
  Dims extents;
  int64_t end = Product(frame);
  for (const int64_t size : frame) {
    int64_t finest = end;
    for (const Run& run : place.runs) {
      if (run.end() > end / size)
        finest = std::min(finest, std::max(run.stride, end / size));
    }
    extents.push_back(end / finest);
    end /= size;
  }
  return extents;
}

Value Arrange(Value x, const Place& place, const Dims& frame,
              const Dims& extents) {
  const Factors factors(place, frame, extents);
  if (!std::ranges::is_sorted(factors.order))
    x = Transpose(Reshape(x, factors.own_sizes), factors.order);
  if (!factors.lacking.empty()) {
    Dims sizes = factors.sizes;
    for (const int64_t axis : factors.lacking) sizes[axis] = 1;
    x = Broadcast(Reshape(x, sizes), factors.sizes);
  }
  return Reshape(x, extents);
}

Value Collect(Value x, const Place& place, const Dims& frame,
              const Dims& extents) {
  const Factors factors(place, frame, extents);
  x = Reshape(x, factors.sizes);
  if (!factors.lacking.empty()) x = ReduceSum(x, {factors.lacking});
  if (!std::ranges::is_sorted(factors.order))
    x = Transpose(x, InversePermutation(factors.order));
  return Reshape(x, place.dims);
}

}  // namespace sednn::spelled
