#include "cuda/codegen/loops/row_reduction.h"

#include <limits>

#include "dnn/graph/strides.h"

namespace sednn::gpu {

RowReduction::RowReduction(Emitter& e, const Node& node, const Node* shifting)
    : e_(e),
      node_(node),
      shifting_(shifting),
      terms_(e.graph().type(node.operands[0])),
      reducer_(node.op.As<ReduceOp>()->mode->For(terms_.dtype)),
      total_(e.Accumulator(terms_.dtype, false, reducer_.identity)) {
  if (shifting != nullptr)
    largest_ = e.Accumulator(kF32, false, std::numeric_limits<float>::lowest());
}

void RowReduction::Take(const Index& index) const {
  const std::string_view lanes = Varies(index) ? "EACH_LANE " : "";
  if (shifting_ == nullptr) {
    const Lanes term = e_.Evaluate(node_.operands[0], index);
    e_.Line(lanes, total_.name, " = ", e_.Function(reducer_.combine), "(",
            total_.name, ", ", e_.Function(reducer_.map), "(", term.at_lane(),
            "));");
    return;
  }
  const Lanes x = e_.Evaluate(shifting_->operands[0], index);
  const Lanes terms = e_.Accumulator(kF32, Varies(index), 0);
  e_.Assign(terms, x.at_lane());
  e_.Include("reduce.cuh");
  e_.Line("AddExponentials<", terms.varies ? "kLanes" : "1", ">(", total_.name,
          ", ", largest_.name, terms.varies ? ", " : ", &", terms.name, ");");
}

Lanes RowReduction::Finish(const Index& row, OverTeam over_team) const {
  if (shifting_ != nullptr) {
    const Lanes shift = e_.Evaluate(shifting_->operands[1], row);
    e_.Line(total_.name, " *= exp(", largest_.name, " - ", shift.name, ");");
  }
  const std::string all = over_team(total_.name, e_.Combiner(reducer_));
  const Dims& axes = node_.op.As<ReduceOp>()->axes;
  e_.Assign(total_, e_.Reduced(reducer_, terms_.dtype, all,
                               Product(Permute(terms_.dims, axes))));
  return total_;
}

}  // namespace sednn::gpu
