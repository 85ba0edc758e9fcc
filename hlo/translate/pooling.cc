// Reductions over windows, and their gradients.
#include <algorithm>
#include <cmath>

#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/pool.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// A window over any axes, as one over the spatial axes of [N, C, spatial...].
struct WindowedAxes {
  static absl::StatusOr<WindowedAxes> Of(const WindowProto& window, int rank) {
    RETURN_IF_ERROR(CheckWindow(window, rank));
    WindowedAxes own;
    Dims spatial;
    for (int i = 0; i < rank; ++i) {
      const WindowProto::Axis& axis = window.dimensions(i);
      const auto [low, high] =
          std::pair(axis.padding_low(), axis.padding_high());
      if (axis.base_dilation() > 1 || axis.window_dilation() > 1)
        return Leave("its window or its operand is dilated");
      // A running sum comes as such a window, and would take quadratic time.
      if (std::max(low, high) > (axis.size() + 1) / 2)
        return Leave("its window is mostly padding");
      if (axis.size() == 1 && axis.stride() == 1 && low == 0 && high == 0) {
        own.order.push_back(i);
        continue;
      }
      spatial.push_back(i);
      own.options.window.push_back(axis.size());
      own.options.stride.push_back(axis.stride());
      own.options.padding.push_back(low);
      own.options.padding_after.push_back(high);
    }
    own.others = std::ssize(own.order);
    own.order.insert(own.order.end(), spatial.begin(), spatial.end());
    return own;
  }

  // The last axis that the window leaves alone gives the channels.
  Dims ImageDims(const Dims& dims) const {
    Dims image = Permute(dims, order);
    const int64_t channels = others > 0 ? image[others - 1] : 1;
    const int64_t batch = Product({image.data(), size_t(others)}) / channels;
    image.erase(image.begin(), image.begin() + others);
    image.insert(image.begin(), {batch, channels});
    return image;
  }
  Value ToImage(Value x, const Dims& dims) const {
    return Reshape(Transpose(x, order), ImageDims(dims));
  }
  Value FromImage(Value image, const Dims& dims) const {
    return Transpose(Reshape(image, Permute(dims, order)),
                     InversePermutation(order));
  }

  Dims order;
  int64_t others = 0;  // So many axes at the start of `order` have no window.
  PoolOptions options;
};

const Instruction* BeforeReshapes(const Instruction* x) {
  while (x->Is("reshape") && x->operands.size() == 1) x = x->operands[0];
  return x;
}

// XLA expands select-and-scatter before the pass runs. A reduce-window over x
// and an iota for each axis finds the position of each maximum, and a scatter
// adds dy there. This gives that reduce-window, from the scatter's indices.
const Instruction* FindPositionSearch(const Instruction& indices, int rank) {
  const Instruction& joined = *BeforeReshapes(&indices);
  if (!joined.Is("concatenate") || std::ssize(joined.operands) != rank ||
      ToDims(joined.proto->dimensions()) != Dims{joined.type.rank() - 1} ||
      joined.dims().empty() || joined.dims().back() != rank) {
    return nullptr;
  }
  const Instruction* search = nullptr;
  for (int axis = 0; axis < rank; ++axis) {
    const Instruction& position = *BeforeReshapes(joined.operands[axis]);
    const Instruction* own = position.OperandThatIs(0, "reduce-window");
    if (!position.Is("get-tuple-element") || own == nullptr ||
        position.proto->tuple_index() != axis + 1 ||
        std::ssize(own->operands) != 2 * (rank + 1) ||
        (search != nullptr && own != search)) {
      return nullptr;
    }
    search = own;
    const Instruction& iota = *own->operands[axis + 1];
    const bool counts =
        iota.Is("iota") && ToDims(iota.proto->dimensions()) == Dims{axis};
    const bool is_single = iota.type.rank() == rank && iota.dims()[axis] == 1 &&
                           NumberIn(iota) == Number(0);
    if ((!counts && !is_single) ||
        NumberIn(*own->operands[rank + 2 + axis]) != Number(-1)) {
      return nullptr;
    }
  }
  return search;
}

// Whether the search keeps the earlier of two values if that is no less. Its
// other comparisons are of positions with -1, which marks the padding.
bool FindsFirstMaximum(const Instruction& search, int rank) {
  if (search.called.size() != 1) return false;
  int comparisons = 0;
  for (const Instruction& x : search.called[0]->instructions) {
    if (!x.Is("compare")) continue;
    const Instruction* kept = x.OperandThatIs(0, "parameter");
    const Instruction* next = x.OperandThatIs(1, "parameter");
    if (kept == nullptr || x.operands.size() != 2) return false;
    if (NumberIn(*x.operands[1]) == Number(-1)) continue;
    if (next == nullptr || kept->proto->parameter_number() != 0 ||
        next->proto->parameter_number() != rank + 1 ||
        x.proto->comparison_direction() != "GE") {
      return false;
    }
    ++comparisons;
  }
  return comparisons == 1;
}

// JAX pads x with -inf before the search. Moving that into the window lets the
// gradient share the forward's op. Gives x, and in `shift` where it began.
const Instruction* FoldPadding(const Instruction& padded, WindowProto& window,
                               Dims& shift) {
  const auto& axes = padded.proto->padding_config().dimensions();
  if (!padded.Is("pad") || !Translate(padded).ok() ||
      NumberIn(*padded.operands[1]) != Number(-INFINITY) ||
      axes.size() != window.dimensions_size()) {
    return &padded;
  }
  for (int i = 0; i < axes.size(); ++i) {
    WindowProto::Axis& axis = *window.mutable_dimensions(i);
    shift[i] = axes[i].edge_padding_low();
    axis.set_padding_low(axis.padding_low() + shift[i]);
    axis.set_padding_high(axis.padding_high() + axes[i].edge_padding_high());
  }
  return padded.operands[0];
}

// The gradient of a strided sum is a sum over dy with holes. This gives the
// forward's window, if the instruction is such a sum.
std::optional<WindowProto> ForwardWindowOf(const Instruction& sum) {
  WindowProto window = sum.proto->window();
  bool has_holes = false;
  for (int i = 0; i < window.dimensions_size(); ++i) {
    WindowProto::Axis& axis = *window.mutable_dimensions(i);
    if (axis.stride() > 1) return std::nullopt;
    has_holes |= axis.base_dilation() > 1;
    axis.set_stride(axis.base_dilation());
    axis.set_base_dilation(1);
    axis.set_padding_low(axis.size() - 1 - axis.padding_low());
    axis.set_padding_high(
        PaddingAfter(sum.dims()[i], sum.operands[0]->dims()[i],
                     axis.padding_low(), axis.size(), axis.stride()));
  }
  return has_holes ? std::optional(window) : std::nullopt;
}

}  // namespace

Translated TranslateReduceWindow(const Instruction& reduce) {
  const std::string_view combiner =
      reduce.called.size() == 1 ? CombinerOf(*reduce.called[0]) : "";
  const std::optional<Number> start = NumberIn(*reduce.operands[1]);
  const bool sums = combiner == "add" && start == Number(0);
  if (!IsFloat(reduce.type.dtype) ||
      (!sums && (combiner != "maximum" || start != Number(-INFINITY)))) {
    return Leave("it is not a plain sum or maximum of floats");
  }
  const Dims from = reduce.operands[0]->dims();
  if (from.size() != reduce.dims().size())
    return Invalid("it changes the rank");
  RETURN_IF_ERROR(CheckWindow(reduce.proto->window(), reduce.type.rank()));
  const std::optional<WindowProto> forward =
      sums ? ForwardWindowOf(reduce) : std::nullopt;
  ASSIGN_OR_RETURN(WindowedAxes axes,
                   WindowedAxes::Of(forward.value_or(reduce.proto->window()),
                                    reduce.type.rank()));
  axes.options.include_padding = sums;
  return Translation{
      Work::kPooling,
      {reduce.operands[0]},
      [=, to = reduce.dims(), backward = forward.has_value()](
          GraphBuilder&, Translation::In in) {
        const Value x = axes.ToImage(in[0], from);
        if (!sums) return axes.FromImage(MaxPool(x, axes.options), to);
        double taps = 1;
        for (const int64_t size : axes.options.window) taps *= size;
        const Value mean =
            backward ? AvgPoolBackward(x, axes.ImageDims(to), axes.options)
                     : AvgPool(x, axes.options);
        return axes.FromImage(Convert(Widen(mean) * taps, x.dtype()), to);
      }};
}

Translated TranslateScatter(const Instruction& scatter) {
  const int rank = scatter.type.rank();
  const Instruction& indices = *scatter.operands[1];
  const auto& numbers = scatter.proto->scatter_dimension_numbers();
  const Instruction* search = FindPositionSearch(indices, rank);
  if (search == nullptr || !FindsFirstMaximum(*search, rank) ||
      scatter.called.size() != 1 || CombinerOf(*scatter.called[0]) != "add" ||
      NumberIn(*scatter.operands[0]) != Number(0) ||
      numbers.index_vector_dim() != indices.type.rank() - 1 ||
      ToDims(numbers.scatter_dims_to_operand_dims()) != RowMajorOrder(rank)) {
    return Leave("the pass takes no scatter but the gradient of max pooling");
  }
  WindowProto window = search->proto->window();
  RETURN_IF_ERROR(CheckWindow(window, rank));
  Dims shift(rank);
  const Instruction* x = FoldPadding(*search->operands[0], window, shift);
  if (x->type.rank() != rank) return Invalid("it changes the rank");
  ASSIGN_OR_RETURN(const WindowedAxes axes, WindowedAxes::Of(window, rank));
  const auto& found = search->proto->shape().tuple_shapes();
  const std::optional<TensorType> y =
      found.empty() ? std::nullopt : TypeOf(found[0]);
  if (!y || y->rank() != rank) return Invalid("its search gives no array");
  PadOp surround = {shift};
  for (int i = 0; i < rank; ++i)
    surround.after.push_back(scatter.dims()[i] - x->dims()[i] - shift[i]);
  return Translation{
      Work::kPooling,
      {x, BeforeReshapes(scatter.operands[2])},
      [=, from = x->dims(), to = y->dims](GraphBuilder&, Translation::In in) {
        const Value places =
            Apply(PoolOp{{axes.options}}, {axes.ToImage(in[0], from)})[1];
        const Value dx =
            MaxPoolBackward(axes.ToImage(Reshape(in[1], to), to), places,
                            axes.ImageDims(from), axes.options);
        return Pad(axes.FromImage(dx, from), surround);
      }};
}

}  // namespace sednn::hlo
