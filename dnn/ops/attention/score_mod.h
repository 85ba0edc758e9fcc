// Attention's functions: score_mod changes each score, and mask_mod says
// whether it is visible.
#pragma once

#include <array>
#include <optional>
#include <set>

#include "absl/functional/function_ref.h"
#include "dnn/graph/builder.h"

namespace sednn {

inline constexpr std::string_view kScoreAxes[] = {"batch", "head", "query",
                                                  "key"};
inline constexpr std::string_view kAuxOperands[] = {"aux0", "aux1", "aux2",
                                                    "aux3"};

// What a function knows of one score. All are floats while it is traced. An aux
// operand is its element at the score's place, or a table for `Lookup`.
struct ScoreInputs {
  Value score;  // Not for a mask_mod.
  Value batch;
  Value head;
  Value query;
  Value key;
  std::array<Value, std::size(kAuxOperands)> aux;
};

// These trace `function`, which may use pointwise modes, numbers and lookups.
// It gives a number, or for a mask a bool.
absl::StatusOr<Subgraph> MakeScoreMod(
    absl::FunctionRef<Value(const ScoreInputs&)> function);
absl::StatusOr<Subgraph> MakeMaskMod(
    absl::FunctionRef<Value(const ScoreInputs&)> function);

// cap tanh(score / cap).
Subgraph SoftCap(double cap);
// The cap, if that is what `mod` computes.
std::optional<double> SoftCapOf(const Subgraph& mod);

// Gives `mod` without dead nodes, if it is one. A slope needs no derivative, so
// it may hold gradient modes.
absl::StatusOr<Subgraph> CheckScoreMod(const Subgraph& mod,
                                       bool is_slope = false);
absl::StatusOr<Subgraph> CheckMaskMod(const Subgraph& mod);

// How many indices each read of an input has: 0 for one that is no lookup.
std::set<int> IndexCounts(const std::optional<Subgraph>& mod,
                          std::string_view input);
bool Reads(const std::optional<Subgraph>& mod, std::string_view input);

// One place where a score_mod reads an aux operand.
struct AuxRead {
  std::string_view aux;
  std::vector<Value> indices;  // Of a lookup.
  Value partial;               // The result's derivative by what was read.
};

struct ModifiedScore {
  Value score;
  Value slope;  // Its derivative by the original score.
  std::vector<AuxRead> reads;
};

// These add a checked function's nodes where `inputs` lie, which may have any
// types. Numbers are computed in the type of "score". Where they follow from
// integers alone, a lookup's indices and a mask's comparisons are computed in
// i64 instead.
//
// Without `slope`, that is derived. `reads` covers the first `aux_gradients`
// aux operands.
ModifiedScore ApplyScoreMod(const Subgraph& mod,
                            const std::optional<Subgraph>& slope,
                            const ByName<Value>& inputs,
                            int64_t aux_gradients = 0);
// Of "score", only the type is used.
Value ApplyMaskMod(const Subgraph& mod, const ByName<Value>& inputs);

}  // namespace sednn
