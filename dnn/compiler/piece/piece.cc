#include "dnn/compiler/piece/piece.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace sednn {
namespace {

double PeakFlops(const DeviceDescription& device, DType dtype, bool tf32) {
  const DeviceDescription::Throughput& rates = device.throughput;
  const int per_cycle = dtype == kF64           ? rates.f64
                        : ByteWidth(dtype) == 1 ? 2 * rates.f16
                        : dtype != kF32         ? rates.f16
                        : tf32                  ? rates.tf32
                                                : rates.f32;
  return device.clock_rate_ghz * 1e9 * device.core_count * per_cycle;
}

// By value, the elements that must be read: of a table, only the rows taken.
std::vector<int64_t> ElementsNeeded(const Graph& graph) {
  std::vector<int64_t> needed(graph.values().size());
  for (const Port& output : graph.outputs())
    needed[output.value] = output.type.elements();
  for (const Node& node : std::views::reverse(graph.nodes())) {
    for (const ValueId id : node.operands) {
      const int64_t all = graph.type(id).elements();
      needed[id] = node.op.kind() > OpKind::kIndexing
                       ? all
                       : std::min(all, needed[id] + needed[node.results[0]]);
    }
  }
  return needed;
}

}  // namespace

std::string Piece::Key() const {
  return absl::StrCat(graph.Fingerprint(), "/", absl::StrJoin(alignments, ","),
                      "/", sm_count, dynamic_shapes ? "/dynamic" : "",
                      batched ? "/batched" : "");
}

std::vector<const Node*> Piece::Work() const {
  std::vector<const Node*> work;
  for (const Node& node : graph.nodes()) {
    if (node.op.kind() != OpKind::kConstant) work.push_back(&node);
  }
  return work;
}

const Node& Piece::Head() const {
  return *std::ranges::max(Work(), {},
                           [](const Node* node) { return node->op.kind(); });
}

std::vector<std::string> Piece::OpNames() const {
  std::vector<std::string> names;
  for (const Node* node : Work()) names.emplace_back(node->op.name());
  return names;
}

int Piece::OperandOf(ValueId id) const {
  for (int operand = 0; operand < port_count(); ++operand) {
    if (port(operand).value == id) return operand;
  }
  return kNone;
}

double Piece::RooflineMicroseconds(const DeviceDescription& device,
                                   bool tf32) const {
  int64_t bytes = 0;
  const std::vector<int64_t> needed = ElementsNeeded(graph);
  for (const Port& input : graph.inputs())
    bytes +=
        std::min(BytesOf(input.type.dtype, needed[input.value]), input.bytes());
  for (const Port& output : graph.outputs()) bytes += output.type.bytes();
  double arithmetic = 0;
  for (const Node& node : graph.nodes()) {
    const Types operands = graph.types(node.operands);
    const double flops = node.op.Flops(operands, graph.types(node.results));
    if (flops > 0)
      arithmetic += flops / PeakFlops(device, operands[0].dtype, tf32);
  }
  return 1e6 *
         std::max(arithmetic, static_cast<double>(bytes) /
                                  static_cast<double>(device.memory_bandwidth));
}

}  // namespace sednn
