// Tells what instructions compute by running them on a few numbers.
//
// Autodiff and XLA's simplifier can write one formula in countless ways, but
// two rational functions that agree on arbitrary numbers are the same. So a
// probe follows only smooth ops, and no clamp that could act elsewhere.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <valarray>

#include "hlo/dataflow.h"

namespace sednn::hlo {

// The numbers that stand for a tensor: two trials, each on a small matrix.
using Samples = std::valarray<double>;

// A tensor's row-major elements as [outer, columns, inner]. Outer and inner
// together are the rows.
struct Frame {
  int64_t outer = 1;
  int64_t columns = 1;
  int64_t inner = 1;

  int64_t rows() const { return outer * inner; }
  int64_t elements() const { return rows() * columns; }
};

// Along what a value varies. `kPerRow` needs a frame without an inner part.
enum class Extent : uint8_t { kWhole, kPerRow, kPerColumn };

class Probe {
 public:
  struct Known {
    Extent extent;
    Samples samples;
    uint32_t seeds = 0;  // A bit for each that it depends on, in their order.
  };

  // With `transcendental`, it follows exp, tanh and their like too. Samples are
  // equal within `tolerance` of the largest in their trial.
  Probe(const Dataflow& flow, Frame frame, bool transcendental,
        double tolerance);

  // Arbitrary numbers in (-bound, bound), with a bound for each trial.
  static Samples Draw(Extent extent, int stream, double first_bound = 1,
                      double second_bound = 1);
  // As if the samples were the frame's whole size.
  Samples Sum(const Samples& x, Extent result) const;

  // Lets it follow a maximum of 0 and these samples, and their comparison.
  void AssumeNotNegative(Samples x) { not_negative_ = std::move(x); }
  // Gives x these samples, and evaluates all that then can be.
  void Seed(const Instruction* x, Extent extent, const Samples& samples);

  const Known* Find(const Instruction* x) const;
  bool AreEqual(const Samples& got, const Samples& want) const;
  // Those that compute it, and do not only reshape or convert another that
  // does.
  Instructions Holding(Extent extent, const Samples& samples) const;
  const std::map<const Instruction*, Known, ByIndex>& known() const {
    return known_;
  }

  // A known value's meeting with an unknown one.
  struct Meeting {
    const Known* known;
    const Instruction* other;
  };
  std::vector<Meeting> Meetings(std::string_view opcode) const;
  // The value of which `other` is a copy per row, if there is one.
  const Instruction* ColumnsBehind(const Meeting& meeting) const;

 private:
  std::optional<Extent> ExtentOf(const Dims& dims, const Dims& axes) const;
  std::optional<Known> Evaluate(const Instruction& x) const;
  std::optional<Samples> Apply(const Instruction& x,
                               const std::vector<Samples>& in) const;

  const Dataflow* flow_;
  Frame frame_;
  bool transcendental_;
  double tolerance_;
  std::optional<Samples> not_negative_;
  int seeds_ = 0;
  std::map<const Instruction*, Known, ByIndex> known_;
};

// The frame whose columns are these axes. Nothing if they lie apart.
std::optional<Frame> FrameAround(const Dims& dims, const Dims& axes);

// The axes below `rank` that are not listed.
Dims OtherAxes(int rank, const Dims& axes);

// x before any reshapes and widening conversions.
const Instruction* OriginOf(const Dataflow& flow, const Instruction* x);

// x after the reshapes and conversions that are its only use.
const Instruction* FinalFormOf(const Dataflow& flow, const Instruction* x);

// x with the dims and the type of an instruction.
Value As(const Instruction* instruction, Value x);

}  // namespace sednn::hlo
