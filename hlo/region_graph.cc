#include "hlo/region_graph.h"

#include <map>

#include "dnn/ops/shape.h"
#include "hlo/channels_first.h"
#include "support/status.h"

namespace sednn::hlo {

absl::StatusOr<Graph> GraphOf(const Dataflow& flow, const Region& region) {
  GraphBuilder builder;
  // The compiler fuses best what broadcasts by itself, so a value gets its full
  // dims only where an op needs them.
  std::map<const Instruction*, Value> values;
  const auto whole = [&](const Instruction* x) {
    const Value value = values.at(x);
    return value.dims() == x->dims() ? value : Broadcast(value, x->dims());
  };
  for (const Instruction* x : region.inputs)
    values[x] = builder.Input(x->proto->name(), x->type.dtype, x->dims());
  for (const Instruction* x : region.body) {
    RETURN_IF_ERROR(builder.status());
    const Translation& translation = *flow.translation(x);
    std::vector<Value> operands;
    operands.reserve(translation.operands.size());
    for (const Instruction* operand : translation.operands) {
      operands.push_back(translation.broadcasts ? values.at(operand)
                                                : whole(operand));
    }
    values[x] =
        builder.Name(translation.emit(builder, operands), x->proto->name());
  }
  for (const Instruction* x : region.outputs)
    builder.Output(x->proto->name(), whole(x));
  ASSIGN_OR_RETURN(Graph graph, std::move(builder).Build());
  ASSIGN_OR_RETURN(graph, SinkTransposes(graph));
  return PackReluMasks(graph);
}

}  // namespace sednn::hlo
