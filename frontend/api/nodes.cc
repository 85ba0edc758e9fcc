#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "cudnn_frontend/graph.h"
#include "frontend/api/client_graph.h"
#include "support/status.h"

namespace sednn::frontend {

ScoreMod ToScoreMod(ScoreModifier modifier) {
  if (modifier == nullptr) return nullptr;
  return [modifier = std::move(modifier)](StagedGraph& staged,
                                          const TensorPtr& score) {
    const std::shared_ptr<StagedGraph> borrowed(std::shared_ptr<void>(),
                                                &staged);
    return modifier(
        std::shared_ptr<fe::graph::Graph>(new fe::graph::Graph(borrowed)),
        score);
  };
}

}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

using sednn::frontend::ClientGraph;

Nodes::Tensor Nodes::tensor(const Tensor_attributes& attributes) {
  return ClientGraph::Of(staged_).made.emplace_back(
      std::make_shared<Tensor_attributes>(attributes));
}

Nodes::Tensor Nodes::tensor_like(In model, const std::string& name) {
  if (model != nullptr) return tensor(sednn::frontend::SpecLike(*model, name));
  ClientGraph::Of(staged_).fault.Update(sednn::Invalid("tensor_like got null"));
  return tensor({});
}

void Nodes::AddNode(const char* kind,
                    const sednn::frontend::Arguments& arguments,
                    Tensor* results, size_t count) {
  const auto added = staged_->AddNode(kind, arguments);
  ClientGraph::Of(staged_).fault.Update(added.status());
  for (size_t i = 0; i < count; ++i)
    results[i] = added.ok() ? (*added)[i] : tensor({});
}

Nodes::Tensor Nodes::AddPointwise(const std::vector<Tensor>& inputs,
                                  const Pointwise_attributes& attributes) {
  const PointwiseMode_t mode = attributes.get_mode();
  if (mode == PointwiseMode_t::GEN_INDEX && inputs.size() == 1)
    return Add<1>("gen_index", attributes, {{"input", inputs[0]}})[0];
  if (mode == PointwiseMode_t::IDENTITY && inputs.size() == 2 &&
      inputs[0] == inputs[1]) {
    return AddPointwise({inputs[0]}, attributes);
  }
  // But for these parts, a mode has the name of sednn's op.
  const std::string op = absl::StrReplaceAll(
      absl::AsciiStrToLower(sednn::frontend::EnumName(mode)),
      {{"_fwd", ""}, {"_bwd", "_backward"}, {"binary_", ""}});
  return Add<1>("pointwise", attributes, {{"op", op}, {"inputs", inputs}})[0];
}

}  // namespace cudnn_frontend::graph
