#include "hlo/patterns/probe.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"

namespace sednn::hlo {
namespace {

constexpr size_t kRows = 4;
constexpr size_t kColumns = 8;
constexpr size_t kPerTrial = kRows * kColumns;
constexpr size_t kCount = 2 * kPerTrial;
// A norm with its gradient takes under a hundred instructions.
constexpr size_t kMostKnown = 512;

// The first sample that must equal sample i in a value of that extent.
size_t FirstAlike(size_t i, Extent extent) {
  if (extent == Extent::kPerRow) return i - i % kColumns;
  if (extent == Extent::kPerColumn) return i - i % kPerTrial + i % kColumns;
  return i;
}

bool OnlyChangesForm(const Dataflow& flow, const Instruction* x) {
  return flow.translation(x) != nullptr &&
         (x->Is("reshape") || x->Is("convert")) && IsFloat(x->type.dtype) &&
         IsFloat(x->operands[0]->type.dtype);
}

}  // namespace

std::optional<Frame> FrameAround(const Dims& dims, const Dims& axes) {
  Frame frame;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 1) continue;
    if (std::ranges::count(axes, axis) == 0) {
      (frame.columns == 1 ? frame.outer : frame.inner) *= dims[axis];
    } else if (frame.inner == 1) {
      frame.columns *= dims[axis];
    } else {
      return std::nullopt;
    }
  }
  return frame;
}

Dims OtherAxes(int rank, const Dims& axes) {
  Dims others = RowMajorOrder(rank);
  for (const int64_t axis : axes) std::erase(others, axis);
  return others;
}

const Instruction* OriginOf(const Dataflow& flow, const Instruction* x) {
  while (OnlyChangesForm(flow, x) &&
         (x->Is("reshape") ||
          BitWidth(x->type.dtype) > BitWidth(x->operands[0]->type.dtype))) {
    x = x->operands[0];
  }
  return x;
}

const Instruction* FinalFormOf(const Dataflow& flow, const Instruction* x) {
  while (x->users.size() == 1 && OnlyChangesForm(flow, x->users[0]) &&
         x != flow.computation().root &&
         BitWidth(x->users[0]->type.dtype) <= BitWidth(x->type.dtype)) {
    x = x->users[0];
  }
  return x;
}

Value As(const Instruction* instruction, Value x) {
  return Reshape(Convert(x, instruction->type.dtype), instruction->dims());
}

Probe::Probe(const Dataflow& flow, Frame frame, bool transcendental,
             double tolerance)
    : flow_(&flow),
      frame_(frame),
      transcendental_(transcendental),
      tolerance_(tolerance) {}

Samples Probe::Draw(Extent extent, int stream, double first_bound,
                    double second_bound) {
  std::mt19937 bits(stream);
  Samples x(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    const double unit = std::ldexp(bits(), -31) - 1;
    const size_t first = FirstAlike(i, extent);
    x[i] = first < i ? x[first]
                     : unit * (i < kPerTrial ? first_bound : second_bound);
  }
  return x;
}

Samples Probe::Sum(const Samples& x, Extent result) const {
  const double weight = result == Extent::kPerRow
                            ? static_cast<double>(frame_.columns) / kColumns
                            : static_cast<double>(frame_.rows()) / kRows;
  Samples sums(kCount);
  for (size_t i = 0; i < kCount; ++i)
    sums[FirstAlike(i, result)] += weight * x[i];
  for (size_t i = 0; i < kCount; ++i) sums[i] = sums[FirstAlike(i, result)];
  return sums;
}

void Probe::Seed(const Instruction* x, Extent extent, const Samples& samples) {
  known_[x] = {extent, samples, 1U << seeds_++};
  std::set<const Instruction*, ByIndex> pending(x->users.begin(),
                                                x->users.end());
  while (!pending.empty() && known_.size() < kMostKnown) {
    const Instruction* next = pending.extract(pending.begin()).value();
    if (known_.contains(next)) continue;
    std::optional<Known> result = Evaluate(*next);
    if (!result) continue;
    known_[next] = *std::move(result);
    pending.insert(next->users.begin(), next->users.end());
  }
}

const Probe::Known* Probe::Find(const Instruction* x) const {
  const auto found = known_.find(x);
  return found == known_.end() ? nullptr : &found->second;
}

bool Probe::AreEqual(const Samples& got, const Samples& want) const {
  for (size_t start = 0; start < kCount; start += kPerTrial) {
    double largest = 0;
    for (size_t i = start; i < start + kPerTrial; ++i)
      largest = std::max(largest, std::abs(want[i]));
    for (size_t i = start; i < start + kPerTrial; ++i) {
      if (!(std::abs(got[i] - want[i]) <= tolerance_ * largest)) return false;
    }
  }
  return true;
}

Instructions Probe::Holding(Extent extent, const Samples& samples) const {
  Instructions holding;
  for (const auto& [x, own] : known_) {
    if (own.extent == extent && !OnlyChangesForm(*flow_, x) &&
        !x->Is("broadcast") && AreEqual(own.samples, samples)) {
      holding.push_back(x);
    }
  }
  return holding;
}

std::vector<Probe::Meeting> Probe::Meetings(std::string_view opcode) const {
  std::map<const Instruction*, Meeting, ByIndex> found;
  for (const auto& [x, own] : known_) {
    for (const Instruction* user : x->users) {
      if (!user->Is(opcode) || Find(user) || !flow_->translation(user))
        continue;
      found[user] = {&own, user->operands[user->operands[0] == x ? 1 : 0]};
    }
  }
  std::vector<Meeting> meetings;
  meetings.reserve(found.size());
  for (const auto& [user, meeting] : found) meetings.push_back(meeting);
  return meetings;
}

const Instruction* Probe::ColumnsBehind(const Meeting& meeting) const {
  const Instruction* x = OriginOf(*flow_, meeting.other);
  if (meeting.known->extent == Extent::kPerColumn) return x;
  if (meeting.known->extent != Extent::kWhole || !x->Is("broadcast") ||
      !flow_->translation(x) ||
      ExtentOf(x->dims(), ToDims(x->proto->dimensions())) !=
          Extent::kPerColumn) {
    return nullptr;
  }
  return OriginOf(*flow_, x->operands[0]);
}

// Of a value that varies along these axes of a whole tensor.
std::optional<Extent> Probe::ExtentOf(const Dims& dims,
                                      const Dims& axes) const {
  const auto is_frame = [&](const Dims& columns) {
    const std::optional<Frame> own = FrameAround(dims, columns);
    return own && own->outer == frame_.outer &&
           own->columns == frame_.columns && own->inner == frame_.inner;
  };
  if (!std::ranges::is_sorted(axes)) return std::nullopt;
  if (is_frame(axes)) return Extent::kPerColumn;
  if (frame_.inner == 1 &&
      is_frame(OtherAxes(static_cast<int>(dims.size()), axes))) {
    return Extent::kPerRow;
  }
  return std::nullopt;
}

std::optional<Probe::Known> Probe::Evaluate(const Instruction& x) const {
  if (flow_->translation(&x) == nullptr ||
      (!IsFloat(x.type.dtype) && !x.Is("compare"))) {
    return std::nullopt;
  }
  const Known* first = Find(x.operands[0]);
  const Dims axes = ToDims(x.proto->dimensions());
  if (x.Is("reduce")) {
    if (first == nullptr || first->extent != Extent::kWhole ||
        CombinerOf(*x.called[0]) != "add") {
      return std::nullopt;
    }
    const TensorType& from = x.operands[0]->type;
    const auto extent = ExtentOf(from.dims, OtherAxes(from.rank(), axes));
    if (!extent) return std::nullopt;
    return Known{*extent, Sum(first->samples, *extent), first->seeds};
  }
  if (x.Is("broadcast")) {
    if (ExtentOf(x.dims(), axes) != first->extent) return std::nullopt;
    return Known{Extent::kWhole, first->samples, first->seeds};
  }
  std::optional<Extent> extent;
  uint32_t seeds = 0;
  std::vector<Samples> in;
  for (const Instruction* operand : x.operands) {
    if (const Known* own = Find(operand)) {
      if (extent.value_or(own->extent) != own->extent ||
          operand->type.elements() != x.type.elements()) {
        return std::nullopt;
      }
      extent = own->extent;
      seeds |= own->seeds;
      in.push_back(own->samples);
    } else if (const auto number = NumberIn(*operand)) {
      in.emplace_back(number->real(), kCount);
    } else {
      return std::nullopt;
    }
  }
  std::optional<Samples> result = Apply(x, in);
  if (!extent || !result) return std::nullopt;
  return Known{*extent, *std::move(result), seeds};
}

std::optional<Samples> Probe::Apply(const Instruction& x,
                                    const std::vector<Samples>& in) const {
  if (OnlyChangesForm(*flow_, &x)) return in[0];
  if (x.Is("add")) return in[0] + in[1];
  if (x.Is("subtract")) return in[0] - in[1];
  if (x.Is("multiply")) return in[0] * in[1];
  if (x.Is("divide")) return in[0] / in[1];
  if (x.Is("negate")) return -in[0];
  if (x.Is("sqrt")) return std::sqrt(in[0]);
  if (x.Is("rsqrt")) return 1.0 / std::sqrt(in[0]);
  if (x.Is("power") && NumberIn(*x.operands[1])) return std::pow(in[0], in[1]);
  if (transcendental_) {
    if (x.Is("exponential")) return std::exp(in[0]);
    if (x.Is("tanh")) return std::tanh(in[0]);
    if (x.Is("logistic")) return 1.0 / (1.0 + std::exp(-in[0]));
    if (x.Is("erf")) return in[0].apply([](double a) { return std::erf(a); });
  }
  // A condition that is known is the same for all samples.
  if (x.Is("select")) return in[0][0] != 0 ? in[1] : in[2];
  if (!not_negative_ || (!x.Is("maximum") && !x.Is("compare")))
    return std::nullopt;
  for (const int position : {0, 1}) {
    if (NumberIn(*x.operands[1 - position]) != Number(0) ||
        !AreEqual(in[position], *not_negative_)) {
      continue;
    }
    if (x.Is("maximum")) return in[position];
    const std::string_view direction = x.proto->comparison_direction();
    const bool holds =
        direction == "NE" || direction.starts_with(position == 0 ? 'G' : 'L');
    return Samples(holds ? 1 : 0, kCount);
  }
  return std::nullopt;
}

}  // namespace sednn::hlo
