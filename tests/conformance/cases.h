#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "dnn/compiler/executable.h"
#include "dnn/graph/tensor.h"

namespace sednn {

struct Case {
  using Data = std::map<std::string, std::vector<double>>;

  std::string name;
  // The GPU engines that must run all of it but the copies, in one piece, so
  // that none can pass by declining. "host" and "kernel" must always run it.
  // After an engine, ":many" allows more pieces, ":9.19" asks that only from
  // this cuDNN on, and ":sm90" or ":sm100" only of such a GPU. ":lax" turns
  // strict numerics off for the case.
  std::string required;
  std::string text;
  // Values, repeated to fill the inputs of these names. The rest are random.
  Data data;
  bool deterministic = false;
  bool strict_numerics = true;

  bool Requires(std::string_view engine, const DeviceDescription& device) const;
  // Fails unless the executable runs as `required` asks of `engine`.
  absl::Status CheckRunsOn(std::string_view engine,
                           const Executable& executable) const;
  std::vector<Tensor> Inputs(const Graph& graph) const;

  friend void PrintTo(const Case& c, std::ostream* out) {
    *out << "\n" << c.text;
  }
};

// An op applied to a tensor x of any type $T and dims $D, which are
// [$N,$C,$H,$W]. Tests of what holds for every op are made from these, and so
// are random graphs.
struct Sample {
  // Its first input is x, and its outputs are all results of its last call. $U
  // stands for `other`. Fails if the op does not take such an x.
  absl::StatusOr<Graph> For(const TensorType& x, DType other = kF16) const;

  std::string name;
  std::string text;

  friend void PrintTo(const Sample& s, std::ostream* out) {
    *out << "\n" << s.text;
  }
};

const std::vector<Case>& AllCases();
const std::vector<Sample>& AllSamples();
// In f64: a forward pass, and its gradients by the ops for them.
const std::vector<Case>& AllGradients();

}  // namespace sednn
