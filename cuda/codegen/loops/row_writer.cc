#include "cuda/codegen/loops/row_writer.h"

#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {

Lanes ReduceRow(
    Emitter& e, const Node& node,
    absl::FunctionRef<void(RowVisit)> for_each_column,
    absl::FunctionRef<std::string(std::string_view, std::string_view)>
        over_team) {
  const TensorType& x = e.graph().type(node.operands[0]);
  const auto& op = *node.op.As<ReduceOp>();
  const Reducer& reducer = op.mode->For(x.dtype);
  const Lanes total = e.Accumulator(x.dtype, false, reducer.identity);
  for_each_column([&](const Index& index) {
    const Lanes term = e.Evaluate(node.operands[0], index);
    e.Line(Varies(index) ? "EACH_LANE " : "", total.name, " = ",
           e.Function(reducer.combine), "(", total.name, ", ",
           e.Function(reducer.map), "(", term.at_lane(), "));");
  });
  const std::string all = over_team(total.name, e.Combiner(reducer));
  e.Assign(total,
           e.Reduced(reducer, x.dtype, all, Product(Permute(x.dims, op.axes))));
  return total;
}

absl::Status RowWriter::CheckRows(bool takes_odd_rows) const {
  RETURN_IF_ERROR(CheckAgreement(e_.graph()));
  if (!takes_odd_rows && Product(column_dims) % e_.lanes() != 0)
    return Decline("rows do not divide into %d lanes", e_.lanes());
  return absl::OkStatus();
}

void RowWriter::WritePasses(std::string_view leads) {
  for (const Node* node : reductions) Reduce(*node);
  for (const Port& output : e_.graph().outputs()) {
    if (IsPerElement(output)) {
      ForEachColumn([&](const Index& index) {
        e_.Store(output, e_.Reshaped(index, dims, output.type.dims));
      });
    } else {
      e_.Open(absl::StrCat("if (", leads, ")"));
      e_.Store(output, e_.Reshaped(row_, row_dims, output.type.dims));
      e_.Close();
    }
  }
}

Index RowWriter::IndexOf(const Affine& column) {
  return Sum(e_.Split(column, column_dims, order), row_);
}

// Later passes find the result at the row's index.
void RowWriter::Reduce(const Node& node) {
  const DType dtype = e_.graph().type(node.operands[0]).dtype;
  const Lanes total = ReduceRow(
      e_, node, [&](Visit visit) { ForEachColumn(visit); },
      [&](std::string_view own, std::string_view combiner) {
        return OverTeam(dtype, own, combiner);
      });
  const ValueId result = node.results[0];
  e_.Remember(result, e_.Reshaped(row_, row_dims, e_.graph().type(result).dims),
              total);
}

}  // namespace sednn::gpu
