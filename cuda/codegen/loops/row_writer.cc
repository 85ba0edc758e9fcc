#include "cuda/codegen/loops/row_writer.h"

#include "support/status.h"

namespace sednn::gpu {

absl::Status RowWriter::CheckRows() const {
  RETURN_IF_ERROR(CheckAgreement(e_.graph()));
  if (Product(column_dims) % e_.lanes() != 0)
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
  Index index = e_.Split(column, column_dims, order);
  for (size_t i = 0; i < index.size(); ++i) index[i] = index[i] + row_[i];
  return index;
}

// Later passes find the result at the row's index.
void RowWriter::Reduce(const Node& node) {
  const TensorType& x = e_.graph().type(node.operands[0]);
  const Reducer& reducer = node.op.As<ReduceOp>()->mode->For(x.dtype);
  const Lanes total = e_.Accumulator(x.dtype, false, reducer.identity);
  ForEachColumn([&](const Index& index) {
    const Lanes term = e_.Evaluate(node.operands[0], index);
    e_.Line("EACH_LANE ", total.name, " = ", e_.Function(reducer.combine), "(",
            total.name, ", ", e_.Function(reducer.map), "(", term.at_lane(),
            "));");
  });
  const std::string all = OverTeam(x.dtype, total.name, e_.Combiner(reducer));
  e_.Assign(total, e_.Reduced(reducer, x.dtype, all, Product(column_dims)));
  const ValueId result = node.results[0];
  e_.Remember(result, e_.Reshaped(row_, row_dims, e_.graph().type(result).dims),
              total);
}

}  // namespace sednn::gpu
