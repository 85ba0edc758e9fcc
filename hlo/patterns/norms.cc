#include <algorithm>
#include <memory>

#include "dnn/graph/strides.h"
#include "dnn/ops/norm/split_batch_norm.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "hlo/patterns/patterns.h"
#include "hlo/patterns/spelled_norm.h"

namespace sednn::hlo {
namespace {

// The values of a translation's operands, by instruction.
using Operands = std::map<const Instruction*, Value>;

// Adds the ops for one norm. Each of its results adds them anew, and the
// compiler joins the equal ones.
class NormWriter {
 public:
  NormWriter(const Dataflow& flow, SpelledNorm spelled)
      : n_(std::move(spelled)) {
    ChooseDims();
    if (n_.gradients && n_.norm == Norm::kBatch) FindRelu(flow);
  }

  // In the type of x if all else has that, so that no wide copy is made.
  Normalized Forward(GraphBuilder& builder, const Operands& in) const {
    const DType dtype = TypeFor({n_.y});
    Normalized results = Normalize(n_.norm, Arranged(in.at(n_.x), dtype),
                                   Parameter(builder, in, n_.scale, 1),
                                   n_.norm == Norm::kRms && !n_.bias
                                       ? Value()
                                       : Parameter(builder, in, n_.bias, 0),
                                   {n_.epsilon});
    results.y = Transpose(results.y, InversePermutation(order_));
    return results;
  }

  NormGradients Backward(GraphBuilder& builder, const Operands& in) const {
    const SpelledNorm::Gradients& g = gradients();
    const DType dtype = TypeFor({g.dy, g.dx});
    const Value x = Arranged(in.at(n_.x), dtype);
    const Value scale = Parameter(builder, in, n_.scale, 1);
    const auto statistic = [&](const Instruction* holder) {
      return Reshape(Convert(in.at(holder), kF32), statistics_);
    };
    Normalized forward = {.inv_std = statistic(n_.root)};
    if (n_.root->Is("sqrt")) forward.inv_std = 1 / forward.inv_std;
    if (n_.mean) forward.mean = statistic(n_.mean);
    Value dy = Arranged(in.at(behind_relu_ ? behind_relu_ : g.dy), dtype);
    if (behind_relu_) {
      const Value again = Apply(BatchNormApplyOp(),
                                {x, scale, Parameter(builder, in, n_.bias, 0),
                                 forward.mean, forward.inv_std})[0];
      dy = Pointwise("relu_backward", {dy, again});
    }
    NormGradients results = NormBackward(n_.norm, dy, x, scale, forward);
    results.dx = Transpose(results.dx, InversePermutation(order_));
    return results;
  }

  Instructions ForwardOperands() const { return {n_.x, n_.scale, n_.bias}; }
  Instructions BackwardOperands() const {
    return {behind_relu_ ? behind_relu_ : gradients().dy,
            n_.x,
            n_.scale,
            behind_relu_ ? n_.bias : nullptr,
            n_.mean,
            n_.root};
  }

  const SpelledNorm& spelled() const { return n_; }
  const SpelledNorm::Gradients& gradients() const {
    return *n_.gradients;  // NOLINT(bugprone-unchecked-optional-access)
  }

 private:
  // Keeps the dims of x where the op can take them, since a reshape between two
  // ops keeps an engine from fusing them.
  void ChooseDims() {
    const Frame& frame = n_.frame;
    dims_ = n_.x->dims();
    int64_t axis = 0;
    const auto find_columns = [&] {
      int64_t outer = 1;
      for (axis = 0; axis < std::ssize(dims_); outer *= dims_[axis++]) {
        if (outer == frame.outer && dims_[axis] == frame.columns) return true;
      }
      return false;
    };
    const bool is_batch = n_.norm == Norm::kBatch;
    if (!find_columns() || axis == 0 ||
        (!is_batch && axis + 1 != std::ssize(dims_))) {
      dims_ = {frame.outer, frame.columns};
      if (is_batch) dims_.push_back(frame.inner);
      axis = 1;
    }
    order_ = RowMajorOrder(static_cast<int>(dims_.size()));
    statistics_ = dims_;
    statistics_.back() = 1;
    if (!is_batch) return;
    std::rotate(order_.begin() + 1, order_.begin() + axis,
                order_.begin() + axis + 1);
    statistics_ = {frame.columns};
  }

  // If dy is select(y > 0, g, 0), the backward can find that mask from x.
  void FindRelu(const Dataflow& flow) {
    const Instruction* select = gradients().dy;
    const Instruction* mask = select->OperandThatIs(0, "compare");
    if (select->Is("select") && flow.translation(select) && mask != nullptr &&
        flow.translation(mask) && mask->operands[0] == n_.y &&
        mask->proto->comparison_direction() == "GT" &&
        NumberIn(*mask->operands[1]) == Number(0) &&
        NumberIn(*select->operands[2]) == Number(0) &&
        TypeFor({select, gradients().dx}) == n_.y->type.dtype) {
      behind_relu_ = select->operands[1];
    }
  }

  DType TypeFor(const Instructions& others) const {
    const DType own = n_.x->type.dtype;
    const auto has_it = [&](auto* x) { return x->type.dtype == own; };
    return std::ranges::all_of(others, has_it) ? own : kF32;
  }

  Value Arranged(Value x, DType dtype) const {
    return Transpose(Reshape(Convert(x, dtype), dims_), order_);
  }

  Value Parameter(GraphBuilder& builder, const Operands& in,
                  const Instruction* parameter, double absent) const {
    const Dims dims = {n_.frame.columns};
    return parameter ? Reshape(in.at(parameter), dims)
                     : Constant(builder, absent, kF32, dims);
  }

  SpelledNorm n_;
  Dims dims_;        // Of x, as the op takes it after `order_`.
  Dims order_;       // Moves a batch norm's channels to axis 1.
  Dims statistics_;  // Their dims.
  const Instruction* behind_relu_ = nullptr;
};

using Emit = std::function<Value(GraphBuilder&, const Operands&)>;

Shortcut ShortcutFor(const Instruction* x, Instructions operands,
                     const Emit& emit) {
  std::erase(operands, nullptr);
  const auto by_instruction = [=](GraphBuilder& builder, Translation::In in) {
    Operands values;
    for (size_t i = 0; i < in.size(); ++i) values[operands[i]] = in[i];
    return As(x, emit(builder, values));
  };
  return {x, {Work::kNorm, operands, by_instruction}};
}

void AddForward(const std::shared_ptr<const NormWriter>& writer,
                Shortcuts& shortcuts) {
  const SpelledNorm& n = writer->spelled();
  const auto add = [&](const Instruction* x, const auto& choose) {
    shortcuts.push_back(
        ShortcutFor(x, writer->ForwardOperands(),
                    [=](GraphBuilder& builder, const Operands& in) {
                      return choose(writer->Forward(builder, in));
                    }));
  };
  add(n.y, [](const Normalized& results) { return results.y; });
  add(n.root, [inverts = n.root->Is("sqrt")](const Normalized& results) {
    return inverts ? 1 / results.inv_std : results.inv_std;
  });
  for (const SpelledNorm::Statistic& s : n.statistics) {
    for (const Instruction* holder : s.holders) {
      add(holder, [s, epsilon = n.epsilon](const Normalized& results) {
        const Value mean = results.mean;
        if (s.mean_factor != 0)
          return s.mean_factor == 1 ? mean : mean * s.mean_factor;
        const Value variance =
            Relu(1 / (results.inv_std * results.inv_std) - epsilon);
        const Value sum = variance * s.variance_factor;
        return s.square_factor == 0 ? sum : sum + mean * mean * s.square_factor;
      });
    }
  }
}

void AddBackward(const std::shared_ptr<const NormWriter>& writer,
                 Shortcuts& shortcuts) {
  const SpelledNorm::Gradients& g = writer->gradients();
  Instructions operands = writer->BackwardOperands();
  for (const auto& [holders, member] :
       {std::pair(&g.dscale, &NormGradients::dscale),
        std::pair(&g.dbias, &NormGradients::dbias)}) {
    for (const Instruction* holder : *holders) {
      shortcuts.push_back(ShortcutFor(
          holder, operands,
          [writer, result = member](GraphBuilder& builder, const Operands& in) {
            return writer->Backward(builder, in).*result;
          }));
    }
  }
  operands.insert(operands.end(), g.addends.begin(), g.addends.end());
  shortcuts.push_back(ShortcutFor(
      g.dx, operands, [writer](GraphBuilder& builder, const Operands& in) {
        const SpelledNorm::Gradients& own = writer->gradients();
        Value sum = As(own.dx, writer->Backward(builder, in).dx);
        for (const Instruction* addend : own.addends)
          sum = sum + As(own.dx, in.at(addend));
        return sum;
      }));
}

}  // namespace

Shortcuts FindNorms(const Dataflow& flow) {
  Shortcuts shortcuts;
  for (const Instruction* x : flow.live()) {
    if (!(x->Is("rsqrt") || x->Is("sqrt")) || !flow.translation(x)) continue;
    std::optional<SpelledNorm> spelled = ReadNorm(flow, x);
    if (!spelled) continue;
    const auto writer =
        std::make_shared<const NormWriter>(flow, *std::move(spelled));
    AddForward(writer, shortcuts);
    if (writer->spelled().gradients) AddBackward(writer, shortcuts);
  }
  return shortcuts;
}

}  // namespace sednn::hlo
