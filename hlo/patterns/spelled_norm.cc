#include "hlo/patterns/spelled_norm.h"

#include <algorithm>
#include <cmath>

namespace sednn::hlo {
namespace {

// It allows for constants such as 1 / 768, which are rounded to f32.
constexpr double kTolerance = 1e-5;
// How many instructions may lie between a sum of squares and the root.
constexpr int kMostDepth = 8;
// How many unknown factors are tried as dy.
constexpr size_t kMostCandidates = 8;

const Instruction* FindSumOfSquares(const Dataflow& flow, const Instruction* x,
                                    int depth) {
  if (flow.translation(x) == nullptr || depth == 0) return nullptr;
  if (x->Is("reduce")) {
    const Instruction* terms = OriginOf(flow, x->operands[0]);
    const bool squares = terms->Is("multiply") && flow.translation(terms) &&
                         terms->operands[0] == terms->operands[1];
    return squares ? x : nullptr;
  }
  for (size_t i = 0; i < std::min<size_t>(x->operands.size(), 2); ++i) {
    if (const auto* sum = FindSumOfSquares(flow, x->operands[i], depth - 1))
      return sum;
  }
  return nullptr;
}

// The term, and from `user` on the instructions that only add it to others.
Instructions PathOfSums(const Dataflow& flow, const Instruction* term,
                        const Instruction* user) {
  Instructions path = {term};
  while (flow.translation(user) && IsFloat(user->type.dtype) &&
         user->type.elements() == term->type.elements() &&
         (user->Is("add") || user->Is("reshape") || user->Is("convert"))) {
    path.push_back(user);
    if (user->users.size() != 1) break;
    user = user->users[0];
  }
  return path;
}

class NormReader {
 public:
  // `norm` has its kind, frame, epsilon, x and root.
  NormReader(const Dataflow& flow, SpelledNorm norm)
      : flow_(flow),
        norm_(std::move(norm)),
        over_(norm_.norm == Norm::kBatch ? Extent::kPerColumn
                                         : Extent::kPerRow),
        count_(static_cast<double>(norm_.norm == Norm::kBatch
                                       ? norm_.frame.rows()
                                       : norm_.frame.columns)),
        probe_(flow, norm_.frame, /*transcendental=*/false, kTolerance) {}

  std::optional<SpelledNorm> Read() && {
    if (!ReadStatistics() || !ReadResult()) return std::nullopt;
    size_t tried = 0;
    for (const Probe::Meeting& meeting : probe_.Meetings("multiply")) {
      if (meeting.known->extent != Extent::kWhole) continue;
      norm_.gradients = ReadGradients(OriginOf(flow_, meeting.other));
      if (norm_.gradients || ++tried == kMostCandidates) break;
    }
    return std::move(norm_);
  }

 private:
  Samples Mean(const Samples& x) const { return probe_.Sum(x, over_) / count_; }

  bool ReadStatistics() {
    // In one trial epsilon matters, and in the other any higher powers of x do.
    const Samples x =
        Probe::Draw(Extent::kWhole, 1, 4 * std::sqrt(norm_.epsilon), 4);
    const bool centers = norm_.norm != Norm::kRms;
    const Samples mean = Mean(x) * (centers ? 1.0 : 0.0);
    const Samples variance = Mean((x - mean) * (x - mean));
    inv_std_ = 1.0 / std::sqrt(variance + norm_.epsilon);
    normalized_ = (x - mean) * inv_std_;
    probe_.AssumeNotNegative(variance);
    probe_.Seed(norm_.x, Extent::kWhole, x);
    const Probe::Known* root = probe_.Find(norm_.root);
    if (root == nullptr || root->extent != over_ ||
        !probe_.AreEqual(root->samples, norm_.root->Is("rsqrt")
                                            ? inv_std_
                                            : Samples(1.0 / inv_std_))) {
      return false;
    }
    const auto add = [&](double a, double b, double c) {
      const Samples value = a * mean + b * variance + c * mean * mean;
      norm_.statistics.push_back({probe_.Holding(over_, value), a, b, c});
    };
    add(0, count_, 0);
    if (!centers) return true;
    add(0, count_, count_);
    add(count_, 0, 0);
    add(1, 0, 0);
    const Instructions& means = norm_.statistics.back().holders;
    if (means.empty()) return false;
    norm_.mean = means[0];
    return true;
  }

  // Seeds the first parameter that meets one of `with`, if it leads to
  // `result`.
  const Instruction* TakeParameter(std::string_view opcode,
                                   const std::vector<Samples>& with,
                                   const Samples& samples,
                                   const Samples& result) {
    for (const Probe::Meeting& meeting : probe_.Meetings(opcode)) {
      const Instruction* parameter = probe_.ColumnsBehind(meeting);
      const auto is_known = [&](const Samples& x) {
        return probe_.AreEqual(meeting.known->samples, x);
      };
      if (parameter == nullptr || std::ranges::none_of(with, is_known))
        continue;
      Probe trial = probe_;
      trial.Seed(parameter, Extent::kPerColumn, samples);
      if (trial.Holding(Extent::kWhole, result).empty()) continue;
      probe_ = std::move(trial);
      return parameter;
    }
    return nullptr;
  }

  bool ReadResult() {
    scale_ = Probe::Draw(Extent::kPerColumn, 2);
    norm_.scale = TakeParameter("multiply", {inv_std_, normalized_}, scale_,
                                normalized_ * scale_);
    if (norm_.scale == nullptr) scale_ = 1.0;
    Samples y = normalized_ * scale_;
    const Samples bias = Probe::Draw(Extent::kPerColumn, 3);
    norm_.bias = TakeParameter("add", {y}, bias, y + bias);
    if (norm_.bias != nullptr) y += bias;
    const Instructions results = probe_.Holding(Extent::kWhole, y);
    if (results.empty()) return false;
    norm_.y = FinalFormOf(flow_, results[0]);
    return true;
  }

  std::optional<SpelledNorm::Gradients> ReadGradients(
      const Instruction* candidate) const {
    const Samples dy = Probe::Draw(Extent::kWhole, 4);
    const Samples scaled = dy * scale_;
    Samples dx = scaled - normalized_ * Mean(scaled * normalized_);
    if (norm_.norm != Norm::kRms) dx -= Mean(scaled);
    dx *= inv_std_;

    Probe probe = probe_;
    probe.Seed(candidate, Extent::kWhole, dy);
    SpelledNorm::Gradients found = {candidate};
    if (const Instructions whole = probe.Holding(Extent::kWhole, dx);
        !whole.empty()) {
      found.dx = whole[0];
    } else if (!GatherTerms(probe, dx, found)) {
      return std::nullopt;
    }
    found.dx = FinalFormOf(flow_, found.dx);
    const auto sums = [&](const Samples& terms) {
      return probe.Holding(Extent::kPerColumn,
                           probe.Sum(terms, Extent::kPerColumn));
    };
    found.dscale = sums(dy * normalized_);
    found.dbias = sums(dy);
    return found;
  }

  // Looks for dx as several terms of one larger sum.
  bool GatherTerms(const Probe& probe, const Samples& dx,
                   SpelledNorm::Gradients& found) const {
    const uint32_t needed = probe.Find(found.dy)->seeds | 1;
    std::vector<Instructions> paths;
    Samples total(dx.size());
    for (const auto& [x, own] : probe.known()) {
      if (own.extent != Extent::kWhole || (own.seeds & needed) != needed)
        continue;
      for (const Instruction* user : x->users) {
        Instructions path = PathOfSums(flow_, x, user);
        if (path.size() == 1 || probe.Find(user) != nullptr) continue;
        total += own.samples;
        paths.push_back(std::move(path));
      }
    }
    if (paths.empty() || !probe.AreEqual(total, dx)) return false;
    const auto joint =
        std::find_if(paths[0].begin() + 1, paths[0].end(), [&](auto* x) {
          return std::ranges::all_of(paths, [&](const Instructions& path) {
            return std::ranges::count(path, x) > 0;
          });
        });
    if (joint == paths[0].end()) return false;
    found.dx = *joint;
    std::set<const Instruction*, ByIndex> passed;
    for (const Instructions& path : paths)
      passed.insert(path.begin(), std::ranges::find(path, found.dx) + 1);
    for (const Instruction* x : passed) {
      if (probe.Find(x) != nullptr) continue;
      for (const Instruction* operand : x->operands) {
        if (!passed.contains(operand)) found.addends.push_back(operand);
      }
    }
    return true;
  }

  const Dataflow& flow_;
  SpelledNorm norm_;
  Extent over_;   // That of the statistics.
  double count_;  // The elements behind each.
  Probe probe_;
  Samples inv_std_;
  Samples normalized_;
  Samples scale_;
};

}  // namespace

std::optional<SpelledNorm> ReadNorm(const Dataflow& flow,
                                    const Instruction* root) {
  const Instruction* padded = OriginOf(flow, root->operands[0]);
  if (!padded->Is("add") || !flow.translation(padded)) return std::nullopt;
  std::optional<Number> epsilon = NumberIn(*padded->operands[1]);
  if (!epsilon) epsilon = NumberIn(*padded->operands[0]);
  const Instruction* sum = FindSumOfSquares(flow, padded, kMostDepth);
  if (!epsilon || !(epsilon->real() > 0) || sum == nullptr ||
      sum->type.dtype == kF64) {
    return std::nullopt;
  }
  const TensorType& terms = sum->operands[0]->type;
  const Dims axes = ToDims(sum->proto->dimensions());
  std::optional<Frame> frame = FrameAround(terms.dims, axes);
  const bool over_rows = frame && frame->inner == 1;
  if (!over_rows)
    frame = FrameAround(terms.dims, OtherAxes(terms.rank(), axes));
  if (!frame || frame->rows() == 1 || frame->columns == 1) return std::nullopt;

  const Instruction* squared =
      OriginOf(flow, OriginOf(flow, sum->operands[0])->operands[0]);
  Instructions candidates = {squared};
  if (squared->Is("subtract") && flow.translation(squared))
    candidates.insert(candidates.begin(), OriginOf(flow, squared->operands[0]));
  for (const Instruction* x : candidates) {
    for (const Norm norm : {Norm::kLayer, Norm::kRms, Norm::kBatch}) {
      if (over_rows == (norm == Norm::kBatch)) continue;
      SpelledNorm start = {norm, *frame, epsilon->real(), x};
      start.root = root;
      if (auto found = NormReader(flow, std::move(start)).Read()) return found;
    }
  }
  return std::nullopt;
}

}  // namespace sednn::hlo
