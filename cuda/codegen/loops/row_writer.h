#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"

namespace sednn::gpu {

// The threads that share a row.
inline constexpr Knob kThreadsKnob = {.key = 1, .least = 32, .most = 1024};

// Whether a thread can keep this many vectors in registers between passes.
inline bool FitRegisters(int64_t vectors, int lanes) {
  return vectors <= 8 && vectors * lanes <= 64;
}

// Writes a team's pass over a row of the reduction `node`, and gives its
// result. The last two arguments are as the methods of `RowWriter`.
using RowVisit = absl::FunctionRef<void(const Index&)>;
Lanes ReduceRow(Emitter& e, const Node& node,
                absl::FunctionRef<void(RowVisit)> for_each_column,
                absl::FunctionRef<std::string(std::string_view own,
                                              std::string_view combiner)>
                    over_team);

// Writes a kernel in which a team of threads takes a row of a reduction, and
// the ops around it. Each reduction is one pass of the team over the row, and
// the outputs are another. A subclass says who the team is.
class RowWriter : protected Rows {
 public:
  RowWriter(const Piece& piece, int lanes) : Rows(piece), e_(piece, lanes) {
    e_.ForbidSerialReductions();
  }
  virtual ~RowWriter() = default;

 protected:
  using Visit = RowVisit;

  absl::Status CheckRows(bool takes_odd_rows = false) const;
  // The C++ condition `leads` holds in one thread of the team.
  void WritePasses(std::string_view leads);
  // The index of a column of the team's row.
  Index IndexOf(const Affine& column);

  // Calls `visit` to write the code for this thread's share of the row.
  virtual void ForEachColumn(Visit visit) = 0;
  // An expression that combines the variable `own` over the team.
  virtual std::string OverTeam(DType dtype, std::string_view own,
                               std::string_view combiner) = 0;

  Emitter e_;
  Index row_;

 private:
  void Reduce(const Node& node);
};

}  // namespace sednn::gpu
