#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "dnn/compiler/executable.h"
#include "dnn/graph/tensor.h"

namespace sednn {

struct Case {
  std::string name;
  // The GPU engines that must run all of it but the copies, in one piece, so
  // that none can pass by declining. "host" and "kernel" must always run it.
  std::string required;
  std::string text;
  // Values, repeated to fill the inputs of these names. The rest are random.
  std::map<std::string, std::vector<double>> data;

  bool Requires(std::string_view engine) const;
  std::vector<Tensor> Inputs(const Graph& graph) const;

  friend void PrintTo(const Case& c, std::ostream* out) {
    *out << "\n" << c.text;
  }
};

const std::vector<Case>& AllCases();

// Fails unless `engine` runs everything but repacking, in one piece.
absl::Status CheckRunsWhole(const Executable& executable,
                            std::string_view engine);

}  // namespace sednn
