#include "tests/harness/greedy_engine.h"

#include <algorithm>

#include "dnn/compiler/piece/anchor_view.h"
#include "dnn/reference/reference.h"
#include "gtest/gtest.h"
#include "support/status.h"

namespace sednn {
namespace {

bool UpdatesInPlace(const Piece& piece, int input, int output) {
  const Node& node = *piece.graph.producer(piece.port(output).value);
  return node.op.kind() != OpKind::kPointwise &&
         !node.op.info().in_place.empty() &&
         std::ranges::count(node.operands, piece.port(input).value) == 1 &&
         piece.graph.value(piece.port(input).value).users.size() == 1;
}

class ReferenceStep final : public Step {
 public:
  explicit ReferenceStep(Piece piece) : piece_(std::move(piece)) {}

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void*) const override {
    ExpectNoOverlaps(operands);
    std::vector<TensorView> views;
    // Scalars are read now. Moving a tensor keeps its bytes in place.
    const auto scalars = std::make_shared<std::vector<Tensor>>();
    for (int i = 0; i < piece_.port_count(); ++i) {
      const Port& port = piece_.port(i);
      TensorView& view =
          views.emplace_back(TensorView{port.type, port.strides, operands[i]});
      if (port.role == Role::kScalar)
        view = scalars->emplace_back(view, port.type.dtype).view();
    }
    return stream.DoHostCallback([graph = piece_.graph, views, scalars] {
      std::vector<Tensor> inputs;
      for (const Port& port : graph.inputs())
        inputs.emplace_back(views[inputs.size()], port.type.dtype);
      const std::vector<Tensor> outputs = EvaluateInF64(graph, inputs).value();
      for (size_t i = 0; i < outputs.size(); ++i)
        CopyElements(outputs[i].view(), views[inputs.size() + i]);
    });
  }

 private:
  void ExpectNoOverlaps(absl::Span<void* const> operands) const {
    const auto start = [&](int port) {
      return static_cast<char*>(operands[port]);
    };
    const auto end = [&](int port) {
      return start(port) + piece_.port(port).bytes();
    };
    const int inputs = static_cast<int>(piece_.graph.inputs().size());
    for (int output = inputs; output < piece_.port_count(); ++output) {
      for (int other = 0; other < output; ++other) {
        EXPECT_TRUE(end(other) <= start(output) ||
                    end(output) <= start(other) ||
                    (start(other) == start(output) &&
                     UpdatesInPlace(piece_, other, output)))
            << "ports " << other << " and " << output << " overlap";
      }
    }
  }

  Piece piece_;
};

}  // namespace

absl::StatusOr<std::vector<Plan>> GreedyEngine::Propose(
    const Piece& piece, const CompileOptions&) const {
  if (piece.Head().op.kind() < OpKind::kUpdate || piece.Work().size() == 1)
    return NotItsOp();
  RETURN_IF_ERROR(AnchorView::Of(piece).status());
  RETURN_IF_ERROR(screen(piece));
  return std::vector<Plan>(1);
}

absl::StatusOr<std::unique_ptr<Step>> GreedyEngine::Build(
    const Piece& piece, const Plan&, std::string_view) const {
  return std::make_unique<ReferenceStep>(piece);
}

}  // namespace sednn
