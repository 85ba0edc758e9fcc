#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "hlo/patterns/patterns.h"
#include "hlo/patterns/probe.h"

namespace sednn::hlo {
namespace {

// How many instructions may lie between x and the activation's core.
constexpr int kMostDepth = 5;
// How many unknown factors are tried as dy.
constexpr size_t kMostCandidates = 8;

// The activation that is written around this instruction, if any is.
std::string_view ActivationAround(const Instruction& core) {
  if (core.Is("tanh")) return "gelu_approx_tanh";
  if (core.Is("erf")) return "gelu";
  if (core.Is("logistic") || core.Is("exponential")) return "swish";
  return "";
}

void CollectArguments(const Dataflow& flow, const Instruction* x, int depth,
                      std::set<const Instruction*, ByIndex>& arguments) {
  x = OriginOf(flow, x);
  if (NumberIn(*x)) return;
  arguments.insert(x);
  if (depth == 0 || !flow.translation(x) ||
      !(x->Is("add") || x->Is("multiply") || x->Is("negate"))) {
    return;
  }
  for (const Instruction* operand : x->operands)
    CollectArguments(flow, operand, depth - 1, arguments);
}

Samples Evaluate(std::string_view mode, const Samples& a, const Samples& b) {
  const PointwiseOp op(FindPointwiseMode(mode));
  Samples y(a.size());
  for (size_t i = 0; i < a.size(); ++i)
    y[i] = op.mode->real(a[i], b[i], 0.0, op.parameters);
  return y;
}

Shortcut ShortcutFor(const Instruction* y, const std::string& mode,
                     Instructions operands) {
  const Instruction* x = operands.back();
  DType dtype = y->type.dtype;
  for (const Instruction* operand : operands) {
    if (operand->type.dtype != dtype) dtype = kF32;
  }
  const auto emit = [=](GraphBuilder&, Translation::In in) {
    std::vector<Operand> alike;
    alike.reserve(in.size());
    for (const Value value : in)
      alike.emplace_back(Reshape(Convert(value, dtype), x->dims()));
    return As(y, Pointwise(mode, alike));
  };
  return {y, {Work::kPointwise, std::move(operands), emit}};
}

// False if nothing is that activation of x.
bool ReadActivation(const Dataflow& flow, std::string_view mode,
                    const Instruction* core, const Instruction* x,
                    Shortcuts& shortcuts) {
  // The formula's constants are rounded to its type.
  const double tolerance = std::max(
      std::ldexp(0.25, -FormatOf(core->type.dtype).mantissa_bits), 1e-5);
  Probe probe(flow, {.columns = x->type.elements()}, /*transcendental=*/true,
              tolerance);
  const Samples at = Probe::Draw(Extent::kWhole, 1, 2, 16);
  probe.Seed(x, Extent::kWhole, at);
  const Instructions results =
      probe.Holding(Extent::kWhole, Evaluate(mode, at, at));
  if (results.empty() || probe.Find(core) == nullptr) return false;
  shortcuts.push_back(
      ShortcutFor(FinalFormOf(flow, results[0]), std::string(mode), {x}));

  const std::string backward = absl::StrCat(mode, "_backward");
  const Samples slopes = Probe::Draw(Extent::kWhole, 2);
  std::vector<Probe::Meeting> meetings = probe.Meetings("multiply");
  meetings.resize(std::min(meetings.size(), kMostCandidates));
  for (const Probe::Meeting& meeting : meetings) {
    if (meeting.known->extent != Extent::kWhole) continue;
    const Instruction* dy = OriginOf(flow, meeting.other);
    Probe trial = probe;
    trial.Seed(dy, Extent::kWhole, slopes);
    for (const Instruction* dx :
         trial.Holding(Extent::kWhole, Evaluate(backward, slopes, at))) {
      shortcuts.push_back(
          ShortcutFor(FinalFormOf(flow, dx), backward, {dy, x}));
    }
  }
  return true;
}

bool TakesZero(const Dataflow& flow, const Instruction* x) {
  return flow.translation(x) != nullptr && x->operands.size() == 2 &&
         IsFloat(x->operands[0]->type.dtype) &&
         NumberIn(*x->operands[1]) == Number(0);
}

// x > 0 is relu(x) > 0, and the next layer's gradient keeps relu(x) anyway.
void ReadReluMask(const Dataflow& flow, const Instruction* relu,
                  Shortcuts& shortcuts) {
  const Instruction* x = relu->operands[0];
  for (const Instruction* mask : x->users) {
    if (!mask->Is("compare") || !TakesZero(flow, mask) ||
        mask->operands[0] != x || mask->proto->comparison_direction() != "GT") {
      continue;
    }
    const auto emit = [](GraphBuilder&, Translation::In in) {
      return Pointwise("cmp_gt", {in[0], 0});
    };
    shortcuts.push_back({mask, {Work::kPointwise, {relu}, emit}});
  }
}

}  // namespace

Shortcuts FindActivations(const Dataflow& flow) {
  Shortcuts shortcuts;
  for (const Instruction* core : flow.live()) {
    if (core->Is("maximum") && TakesZero(flow, core))
      ReadReluMask(flow, core, shortcuts);
    const std::string_view mode = ActivationAround(*core);
    const DType dtype = core->type.dtype;
    if (mode.empty() || !flow.translation(core) || !IsFloat(dtype) ||
        dtype == kF64)
      continue;
    std::set<const Instruction*, ByIndex> arguments;
    CollectArguments(flow, core->operands[0], kMostDepth, arguments);
    for (const Instruction* x : arguments) {
      if (ReadActivation(flow, mode, core, x, shortcuts)) break;
    }
  }
  return shortcuts;
}

}  // namespace sednn::hlo
