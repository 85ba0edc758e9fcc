// Parts of a score modification.
#pragma once

#include "graph.h"

namespace cudnn_frontend::graph::attn::score_modifiers {

inline Graph::Tensor bias(const std::shared_ptr<Graph>& graph, Graph::In score,
                          Graph::In term) {
  return graph->pointwise(
      score, term, Pointwise_attributes().set_mode(PointwiseMode_t::ADD));
}

// cap tanh(score / cap).
class Softcap {
 public:
  Graph::Tensor forward(const std::shared_ptr<Graph>& graph, Graph::In score,
                        Graph::In cap) {
    scaled_ = graph->pointwise(score, cap, Op(PointwiseMode_t::DIV));
    return graph->pointwise(
        graph->pointwise(scaled_, Op(PointwiseMode_t::TANH_FWD)), cap,
        Op(PointwiseMode_t::MUL));
  }

  // For the node that `forward` was called for last.
  Graph::Tensor backward(const std::shared_ptr<Graph>& graph,
                         Graph::In gradient, Graph::In /*cap*/) {
    return graph->pointwise(gradient, scaled_, Op(PointwiseMode_t::TANH_BWD));
  }

 private:
  static Pointwise_attributes Op(PointwiseMode_t mode) {
    return Pointwise_attributes().set_mode(mode);
  }

  Graph::Tensor scaled_;
};

}  // namespace cudnn_frontend::graph::attn::score_modifiers
