#include <algorithm>

#include "hlo/patterns/patterns.h"

namespace sednn::hlo {
namespace {

// A mask takes about a dozen.
constexpr int kMostInstructions = 32;

// One without operands, if x follows from numbers and positions alone.
std::optional<Translation> TranslateAlone(const Instruction& x, int& budget) {
  absl::StatusOr<Translation> own = Translate(x);
  if (--budget < 0 || !own.ok() || own->work > Work::kPointwise)
    return std::nullopt;
  std::vector<Translation> sources;
  for (const Instruction* operand : own->operands) {
    std::optional<Translation> source = TranslateAlone(*operand, budget);
    if (!source) return std::nullopt;
    sources.push_back(*std::move(source));
  }
  return Translation{
      Work::kPointwise,
      {},
      [own = *std::move(own), sources](GraphBuilder& builder, Translation::In) {
        std::vector<Value> operands;
        operands.reserve(sources.size());
        for (const Translation& source : sources)
          operands.push_back(source.emit(builder, {}));
        return own.Emit(builder, std::move(operands));
      }};
}

}  // namespace

Shortcuts FindLoopConstants(const Dataflow& body, const Instruction& loop) {
  const Instruction* first = loop.OperandThatIs(0, "tuple");
  const Instruction* next = body.computation().root;
  if (first == nullptr || !next->Is("tuple") ||
      first->operands.size() != next->operands.size()) {
    return {};
  }
  Shortcuts shortcuts;
  for (int64_t i = 0; i < std::ssize(next->operands); ++i) {
    const auto reads_it = [&](const Instruction* x) {
      return x->Is("get-tuple-element") && x->OperandThatIs(0, "parameter") &&
             x->proto->tuple_index() == i;
    };
    if (!reads_it(next->operands[i])) continue;
    int budget = kMostInstructions;
    const auto translation = TranslateAlone(*first->operands[i], budget);
    for (const Instruction* x : next->operands[i]->operands[0]->users) {
      if (translation && reads_it(x) && x->is_tensor && !x->has_control_edge)
        shortcuts.push_back({x, *translation});
    }
  }
  return shortcuts;
}

}  // namespace sednn::hlo
