#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"

namespace sednn::gpu {

// The threads that share a row.
inline constexpr Knob kThreadsKnob = {.key = 1, .least = 1, .most = 1024};

// Whether a thread can keep this many vectors in registers between passes.
inline bool FitRegisters(int64_t vectors, int lanes) {
  return vectors <= 8 && vectors * lanes <= 64;
}

// Writes a kernel in which a team of threads takes a row of a reduction, and
// the ops around it. Reductions share a pass of the team over the row unless
// one needs the other, and the outputs are another. A subclass says who the
// team is.
class RowWriter : protected Rows {
 public:
  RowWriter(const Piece& piece, int lanes) : Rows(piece), e_(piece, lanes) {
    e_.ForbidSerialReductions();
  }
  virtual ~RowWriter() = default;

 protected:
  using Visit = absl::FunctionRef<void(const Index&)>;

  absl::Status CheckRows(bool takes_odd_rows = false) const;
  void WriteReductions();
  // The C++ condition `leads` holds in one thread of the team.
  void WriteOutputs(std::string_view leads);
  // The index of a column of the team's row.
  Index IndexOf(const Affine& column);

  // Calls `visit` to write the code for this thread's share of the row.
  virtual void ForEachColumn(Visit visit) = 0;
  // An expression that combines the variable `own` over the team.
  virtual std::string OverTeam(DType dtype, std::string_view own,
                               std::string_view combiner) = 0;

  Emitter e_;
  Index row_;
  // Whether Σ exp(x - shift) joins the first pass, at the price of more work.
  bool reduces_online_ = false;

 private:
  void Reduce(const std::vector<const Node*>& nodes);
  // The `sub` of a sum that it reduces online, or null.
  const Node* ShiftOf(const Node& sum) const;
};

}  // namespace sednn::gpu
