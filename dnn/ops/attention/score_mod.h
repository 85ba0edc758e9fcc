// A pointwise function of attention's scores.
#pragma once

#include <array>
#include <optional>

#include "absl/functional/function_ref.h"
#include "dnn/graph/builder.h"

namespace sednn {

inline constexpr std::string_view kScoreAxes[] = {"batch", "head", "query",
                                                  "key"};
inline constexpr std::string_view kAuxOperands[] = {"aux0", "aux1", "aux2",
                                                    "aux3"};

// What the function knows of one score. All are floats.
struct ScoreInputs {
  Value score;
  Value batch;
  Value head;
  Value query;
  Value key;
  std::array<Value, std::size(kAuxOperands)> aux;
};

// Traces `function`, which may use pointwise modes and numbers.
absl::StatusOr<Subgraph> MakeScoreMod(
    absl::FunctionRef<Value(const ScoreInputs&)> function);

// cap tanh(score / cap).
Subgraph SoftCap(double cap);
// The cap, if that is what `mod` computes.
std::optional<double> SoftCapOf(const Subgraph& mod);

// Gives `mod` without dead nodes, if it is one. A slope needs no derivative, so
// it may hold gradient modes.
absl::StatusOr<Subgraph> CheckScoreMod(const Subgraph& mod,
                                       bool is_slope = false);
bool Reads(const std::optional<Subgraph>& mod, std::string_view input);

struct ModifiedScore {
  Value score;
  Value slope;  // Its derivative by the original score.
};
// Adds a checked function's nodes where `inputs` lie, in the type of "score".
// Without `slope`, that is derived.
ModifiedScore ApplyScoreMod(const Subgraph& mod,
                            const std::optional<Subgraph>& slope,
                            const ByName<Value>& inputs);

}  // namespace sednn
