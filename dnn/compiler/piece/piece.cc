#include "dnn/compiler/piece/piece.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/ops/pointwise.h"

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

// The bytes of an input that must be read: of a table, only the rows taken.
int64_t BytesRead(const Graph& graph, const Port& port) {
  int64_t elements = 0;
  for (const NodeId user : graph.value(port.value).users) {
    const Node& node = graph.nodes()[user];
    elements += node.op.kind() == OpKind::kIndexing
                    ? graph.type(node.results[0]).elements()
                    : port.type.elements();
  }
  return std::min(
      {BytesOf(port.type.dtype, elements), port.type.bytes(), port.bytes()});
}

}  // namespace

std::string Piece::Key() const {
  return absl::StrCat(graph.Fingerprint(), "/", absl::StrJoin(alignments, ","),
                      "/", sm_count, dynamic_shapes ? "/dynamic" : "");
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
  for (const Port& input : graph.inputs()) bytes += BytesRead(graph, input);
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

std::optional<Chain> Chain::Of(const Piece& piece) {
  const std::vector<const Node*> work = piece.Work();
  Chain chain{work[0]};
  for (const Node* node : absl::MakeConstSpan(work).subspan(1)) {
    const ValueId carried = chain.result();
    const std::vector<ValueId>& operands = node->operands;
    if (node->op.kind() != OpKind::kPointwise || operands.size() > 2 ||
        std::ranges::count(operands, carried) != 1 ||
        piece.graph.value(carried).users.size() != 1 ||
        piece.graph.value(carried).is_output ||
        piece.graph.type(carried).dims !=
            piece.graph.type(node->results[0]).dims) {
      return std::nullopt;
    }
    Link link{node};
    if (operands.size() == 2) {
      link.other_is_first = operands[1] == carried;
      link.other = operands[link.other_is_first ? 0 : 1];
    }
    chain.links.push_back(link);
  }
  return chain;
}

std::string_view Chain::Link::name() const { return PlainName(node->op); }

ValueId Chain::result() const {
  return (links.empty() ? head : links.back().node)->results[0];
}

}  // namespace sednn
