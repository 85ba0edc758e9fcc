// XLA has one instruction for a convolution and both of its gradients. Most
// could run as any of the three ops, but only the right one is fast.
#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/conv.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

template <typename Repeated>
Dims AxesInOrder(int64_t first, int64_t second, const Repeated& spatial) {
  Dims order = {first, second};
  order.insert(order.end(), spatial.begin(), spatial.end());
  return order;
}

Dims WithFirstTwoSwapped(Dims dims) {
  std::swap(dims[0], dims[1]);
  return dims;
}

Value SwapFirstTwo(Value x, int rank) {
  return Transpose(x, WithFirstTwoSwapped(RowMajorOrder(rank)));
}

// The instruction, with its tensors in the order of `conv`: lhs [N, C, ...],
// rhs [K, C / groups, ...] and result [N, K, ...].
struct GeneralConvolution {
  static absl::StatusOr<GeneralConvolution> Of(const Instruction& instruction);

  int rank() const { return static_cast<int>(lhs.size()); }
  // Whether this holds for any spatial axis.
  template <typename Predicate>
  bool Any(Predicate predicate) const {
    return std::ranges::any_of(window, predicate);
  }
  bool Spreads() const {
    return Any([](const auto& axis) { return axis.base_dilation() > 1; });
  }

  Dims lhs_order;
  Dims rhs_order;
  Dims result_order;
  Dims lhs;
  Dims rhs;
  Dims result;
  std::vector<WindowProto::Axis> window;
  int64_t groups = 1;
  int64_t batch_groups = 1;
  const Instruction* filter = nullptr;  // rhs, before any reversal.
  bool reversed = false;
  // lhs before a reversal of its spatial axes, if it is one and `reversed`.
  const Instruction* mirror = nullptr;
};

// Whether the instruction reverses exactly the spatial axes.
bool ReversesSpace(const Instruction& reverse, const Dims& order) {
  if (!reverse.Is("reverse") || reverse.operands.size() != 1 ||
      reverse.operands[0]->type != reverse.type) {
    return false;
  }
  for (size_t i = 0; i < order.size(); ++i) {
    const bool listed =
        std::ranges::count(reverse.proto->dimensions(), order[i]) > 0;
    if (reverse.dims()[order[i]] > 1 && listed != (i >= 2)) return false;
  }
  return true;
}

absl::StatusOr<GeneralConvolution> GeneralConvolution::Of(
    const Instruction& instruction) {
  const InstructionProto& proto = *instruction.proto;
  const auto& axes = proto.convolution_dimension_numbers();
  GeneralConvolution c = {
      AxesInOrder(axes.input_batch_dimension(), axes.input_feature_dimension(),
                  axes.input_spatial_dimensions()),
      AxesInOrder(axes.kernel_output_feature_dimension(),
                  axes.kernel_input_feature_dimension(),
                  axes.kernel_spatial_dimensions()),
      AxesInOrder(axes.output_batch_dimension(),
                  axes.output_feature_dimension(),
                  axes.output_spatial_dimensions())};
  const int rank = instruction.type.rank();
  if (rank < 3 || rank > 5) return Leave("it needs 1 to 3 spatial axes");
  for (const auto& [order, dims, tensor] :
       {std::tuple(&c.lhs_order, &c.lhs, instruction.operands[0]),
        std::tuple(&c.rhs_order, &c.rhs, instruction.operands[1]),
        std::tuple(&c.result_order, &c.result, &instruction)}) {
    if (std::ssize(*order) != rank || tensor->type.rank() != rank ||
        !IsPermutation(*order)) {
      return Invalid("its axes do not suit its operands");
    }
    *dims = Permute(tensor->dims(), *order);
  }
  RETURN_IF_ERROR(CheckWindow(proto.window(), rank - 2));
  c.window.assign(proto.window().dimensions().begin(),
                  proto.window().dimensions().end());
  c.groups = std::max<int64_t>(proto.feature_group_count(), 1);
  c.batch_groups = std::max<int64_t>(proto.batch_group_count(), 1);
  c.reversed = c.Any([](const auto& axis) { return axis.window_reversal(); });
  if (c.reversed && c.Any([](const auto& axis) {
        return axis.size() > 1 && !axis.window_reversal();
      })) {
    return Leave("it reverses only some axes of its window");
  }
  c.filter = instruction.operands[1];
  if (ReversesSpace(*c.filter, c.rhs_order)) {
    c.filter = c.filter->operands[0];
    c.reversed = !c.reversed;
  }
  if (c.reversed && ReversesSpace(*instruction.operands[0], c.lhs_order))
    c.mirror = instruction.operands[0]->operands[0];
  return c;
}

// One op, on operands that are in the order of `GeneralConvolution`.
using ConvolutionForm = std::function<Value(Value lhs, Value rhs, DType type)>;

// Sets `padding_after` so that the forward takes x to y, all in its order.
// False if it would have to crop x.
bool FitPadding(ConvOptions& options, const Dims& x, const Dims& w,
                const Dims& y) {
  for (size_t i = 0; i < options.padding.size(); ++i) {
    const int64_t before = options.padding[i];
    const int64_t after = PaddingAfter(x[i + 2], y[i + 2], before,
                                       (w[i + 2] - 1) * options.dilation[i] + 1,
                                       options.stride[i]);
    if (before < 0 || after < 0) return false;
    options.padding_after.push_back(after);
  }
  return true;
}

// These give null if the op cannot stand for the instruction.

ConvolutionForm AsForward(const GeneralConvolution& c) {
  if (c.Spreads() || c.batch_groups > 1) return nullptr;
  ConvOptions options = {.groups = c.groups, .flip = c.reversed};
  SliceOp crop = {Dims(c.rank()), c.lhs};
  for (int i = 0; i < std::ssize(c.window); ++i) {
    const WindowProto::Axis& axis = c.window[i];
    options.stride.push_back(axis.stride());
    options.dilation.push_back(axis.window_dilation());
    options.padding.push_back(std::max<int64_t>(axis.padding_low(), 0));
    options.padding_after.push_back(std::max<int64_t>(axis.padding_high(), 0));
    crop.start[i + 2] -= std::min<int64_t>(axis.padding_low(), 0);
    crop.end[i + 2] += std::min<int64_t>(axis.padding_high(), 0);
  }
  return [=](Value lhs, Value rhs, DType type) mutable {
    options.type = type;
    return Conv(Slice(lhs, crop), rhs, options);
  };
}

ConvolutionForm AsDataGradient(const GeneralConvolution& c) {
  if (c.batch_groups > 1 || c.rhs[0] % c.groups != 0 ||
      c.Any([](const auto& axis) { return axis.stride() > 1; })) {
    return nullptr;
  }
  ConvOptions options = {.groups = c.groups, .flip = !c.reversed};
  if (Product(Spatial(c.rhs)) == 1) options.flip = false;
  for (int i = 0; i < std::ssize(c.window); ++i) {
    const WindowProto::Axis& axis = c.window[i];
    options.stride.push_back(axis.base_dilation());
    options.dilation.push_back(axis.window_dilation());
    options.padding.push_back((c.rhs[i + 2] - 1) * axis.window_dilation() -
                              axis.padding_low());
  }
  if (!FitPadding(options, c.result, c.rhs, c.lhs)) return nullptr;
  // Within each group, the filter's inputs and outputs change places.
  Dims split = c.rhs;
  split[0] /= c.groups;
  split.insert(split.begin(), c.groups);
  Dims order = RowMajorOrder(c.rank() + 1);
  std::swap(order[1], order[2]);
  Dims filter = c.rhs;
  filter[0] = c.lhs[1];
  filter[1] = split[1];
  return [=](Value lhs, Value rhs, DType type) mutable {
    options.type = type;
    const Value w =
        c.groups == 1 ? SwapFirstTwo(rhs, c.rank())
                      : Reshape(Transpose(Reshape(rhs, split), order), filter);
    return ConvDgrad(lhs, w, c.result, options);
  };
}

// The sum runs over lhs's features, which are the forward's batch.
ConvolutionForm AsFilterGradient(const GeneralConvolution& c) {
  if (c.groups > 1 || (c.reversed && c.mirror == nullptr)) return nullptr;
  // If lhs is spread, the forward is a transposed convolution: the data
  // gradient of one that takes rhs to lhs. XLA may swap the two, and reverse
  // both. Either way the filter comes out flipped.
  const bool transposed = c.Spreads();
  if (transposed &&
      (c.batch_groups > 1 || c.reversed ||
       c.Any([](const auto& axis) { return axis.window_dilation() > 1; }))) {
    return nullptr;
  }
  ConvOptions options = {.groups = c.batch_groups,
                         .flip = transposed || c.reversed};
  for (int i = 0; i < std::ssize(c.window); ++i) {
    const WindowProto::Axis& axis = c.window[i];
    const int64_t reach = (c.result[i + 2] - 1) * axis.stride();
    options.stride.push_back(transposed ? axis.base_dilation()
                                        : axis.window_dilation());
    options.dilation.push_back(axis.stride());
    const int64_t padded =
        reach + (c.rhs[i + 2] - 1) * axis.window_dilation() + 1;
    options.padding.push_back(transposed ? reach - axis.padding_low()
                              : c.reversed
                                  ? padded - c.lhs[i + 2] - axis.padding_low()
                                  : axis.padding_low());
  }
  if (!FitPadding(options, transposed ? c.rhs : c.lhs, c.result,
                  transposed ? c.lhs : c.rhs)) {
    return nullptr;
  }
  return [=](Value lhs, Value rhs, DType type) mutable {
    options.type = type;
    lhs = SwapFirstTwo(lhs, c.rank());
    rhs = SwapFirstTwo(rhs, c.rank());
    if (transposed) return ConvWgrad(rhs, lhs, c.result, options);
    return SwapFirstTwo(
        ConvWgrad(lhs, rhs, WithFirstTwoSwapped(c.result), options), c.rank());
  };
}

// Whether an earlier convolution reads the filter with its inputs and outputs
// swapped. That tells the data gradient of a filter with one tap.
bool FollowsItsForward(const Instruction& instruction,
                       const GeneralConvolution& c) {
  return std::ranges::any_of(c.filter->users, [&](const Instruction* user) {
    return user->index < instruction.index && user->Is("convolution") &&
           user->operands.back() == c.filter &&
           user->proto->convolution_dimension_numbers()
                   .kernel_input_feature_dimension() == c.rhs_order[0];
  });
}

// With the instruction that it takes as lhs.
std::pair<ConvolutionForm, const Instruction*> ChooseForm(
    const Instruction& instruction, const GeneralConvolution& c) {
  const Instruction* lhs = instruction.operands[0];
  // Images keep their batch before their channels, in any usual layout.
  if (c.lhs_order[1] < c.lhs_order[0] || c.batch_groups > 1) {
    const ConvolutionForm form = AsFilterGradient(c);
    // Another op would have a window as large as an image.
    if (form || Product(Spatial(c.rhs)) > Product(Spatial(c.result)))
      return {form, c.mirror ? c.mirror : lhs};
  }
  ConvolutionForm form;
  if (c.Spreads() || c.reversed || FollowsItsForward(instruction, c))
    form = AsDataGradient(c);
  return {form ? form : AsForward(c), lhs};
}

}  // namespace

Translated TranslateConvolution(const Instruction& convolution) {
  ASSIGN_OR_RETURN(const Multiplication types, Multiplication::Of(convolution));
  ASSIGN_OR_RETURN(const GeneralConvolution c,
                   GeneralConvolution::Of(convolution));
  const auto [form, input] = ChooseForm(convolution, c);
  if (!form) return Leave("it is no convolution or gradient that sednn has");
  return Translation{
      .work = Work::kConvolution,
      .operands = {input, c.filter},
      .emit =
          [=, form = form, dtype = convolution.type.dtype](GraphBuilder&,
                                                           Translation::In in) {
            const Value lhs =
                Transpose(Convert(in[0], types.operands), c.lhs_order);
            const Value rhs =
                Transpose(Convert(in[1], types.operands), c.rhs_order);
            return Transpose(Convert(form(lhs, rhs, types.result), dtype),
                             InversePermutation(c.result_order));
          },
      .bars_tf32 = types.bars_tf32};
}

}  // namespace sednn::hlo
