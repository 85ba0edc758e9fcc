#include "hlo/region_graph.h"

#include <map>

#include "dnn/graph/strides.h"
#include "hlo/channels_first.h"
#include "support/status.h"

namespace sednn::hlo {

absl::StatusOr<Graph> GraphOf(const Dataflow& flow, const Region& region,
                              const PortStrides& strides) {
  const auto strides_of = [&](const Instruction* x) {
    const auto found = strides.find(x);
    return found == strides.end() ? RowMajorStrides(x->dims()) : found->second;
  };
  GraphBuilder builder;
  // The compiler fuses best what broadcasts by itself, so a value gets its full
  // dims only where an op needs them.
  std::map<const Instruction*, Value> values;
  for (const Instruction* x : region.inputs)
    values[x] = builder.Input(x->proto->name(), x->type.dtype, x->dims(),
                              {strides_of(x)});
  for (const Instruction* x : region.body) {
    const Translation& translation = *flow.translation(x);
    std::vector<Value> operands;
    operands.reserve(translation.operands.size());
    for (const Instruction* operand : translation.operands)
      operands.push_back(values.at(operand));
    values[x] =
        builder.Name(translation.Emit(builder, operands), x->proto->name());
  }
  for (const Instruction* x : region.outputs)
    builder.Output(x->proto->name(), Whole(values.at(x), *x), {strides_of(x)});
  ASSIGN_OR_RETURN(Graph graph, std::move(builder).Build());
  ASSIGN_OR_RETURN(graph, SinkTransposes(graph));
  return PackReluMasks(graph);
}

}  // namespace sednn::hlo
