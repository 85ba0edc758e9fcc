#include "cuda/codegen/loops/row_writer.h"

#include <map>

#include "cuda/codegen/loops/row_reduction.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {

absl::Status RowWriter::CheckRows(bool takes_odd_rows) const {
  RETURN_IF_ERROR(CheckAgreement(e_.graph()));
  if (!takes_odd_rows && Product(column_dims) % e_.lanes() != 0)
    return Decline("rows do not divide into %d lanes", e_.lanes());
  return absl::OkStatus();
}

void RowWriter::WriteReductions() {
  std::map<int, std::vector<const Node*>> by_pass;
  for (const Node* node : reductions) {
    const bool online = ShiftOf(*node) != nullptr;
    by_pass[online ? 1 : passes[node->results[0]]].push_back(node);
  }
  for (const auto& [pass, nodes] : by_pass) Reduce(nodes);
}

void RowWriter::WriteOutputs(std::string_view leads) {
  std::vector<const Port*> of_elements;
  for (const Port& output : e_.graph().outputs()) {
    if (IsPerElement(output)) {
      of_elements.push_back(&output);
      continue;
    }
    e_.Open(absl::StrCat("if (", leads, ")"));
    e_.Store(output, e_.Reshaped(row_, row_dims, output.type.dims));
    e_.Close();
  }
  if (of_elements.empty()) return;
  ForEachColumn([&](const Index& index) {
    for (const Port* output : of_elements)
      e_.Store(*output, e_.Reshaped(index, dims, output->type.dims));
  });
}

Index RowWriter::IndexOf(const Affine& column) {
  return Sum(e_.Split(column, column_dims, order), row_);
}

// Later passes find the results at the row's index.
void RowWriter::Reduce(const std::vector<const Node*>& nodes) {
  std::vector<RowReduction> all;
  all.reserve(nodes.size());
  for (const Node* node : nodes) all.emplace_back(e_, *node, ShiftOf(*node));
  ForEachColumn([&](const Index& index) {
    for (const RowReduction& each : all) each.Take(index);
  });
  for (const RowReduction& each : all) {
    const ValueId result = each.node().results[0];
    const Lanes total =
        each.Finish(row_, [&](std::string_view own, std::string_view combiner) {
          return OverTeam(e_.graph().type(result).dtype, own, combiner);
        });
    e_.Remember(result,
                e_.Reshaped(row_, row_dims, e_.graph().type(result).dims),
                total);
  }
}

const Node* RowWriter::ShiftOf(const Node& sum) const {
  if (!reduces_online_ || sum.op.name() != "reduce_sum") return nullptr;
  const Node* const exp = ProducerNamed(e_.graph(), sum.operands[0], "exp");
  return exp == nullptr ? nullptr : Centring(e_.graph(), exp->operands[0]);
}

}  // namespace sednn::gpu
