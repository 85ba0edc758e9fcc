// Reads a norm and its gradients out of the instructions around a square root.
#pragma once

#include <optional>

#include "dnn/ops/norm/norm.h"
#include "hlo/patterns/probe.h"

namespace sednn::hlo {

// A null instruction is one that the computation lacks.
struct SpelledNorm {
  // Instructions that hold `mean_factor` mean + `variance_factor` variance +
  // `square_factor` mean².
  struct Statistic {
    Instructions holders;
    double mean_factor = 0;
    double variance_factor = 0;
    double square_factor = 0;
  };

  struct Gradients {
    const Instruction* dy = nullptr;
    // It is dx plus `addends`, since autodiff mixes dx's terms with others.
    const Instruction* dx = nullptr;
    Instructions addends;
    Instructions dscale;
    Instructions dbias;
  };

  Norm norm = Norm::kLayer;
  Frame frame;  // The parameters have an element for each column.
  double epsilon = 0;
  const Instruction* x = nullptr;
  const Instruction* scale = nullptr;
  const Instruction* bias = nullptr;
  const Instruction* y = nullptr;
  const Instruction* mean = nullptr;
  const Instruction* root = nullptr;  // The rsqrt or sqrt.
  std::vector<Statistic> statistics;
  std::optional<Gradients> gradients;
};

std::optional<SpelledNorm> ReadNorm(const Dataflow& flow,
                                    const Instruction* root);

}  // namespace sednn::hlo
