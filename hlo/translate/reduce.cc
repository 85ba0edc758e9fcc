#include "dnn/ops/reduce.h"

#include <cmath>

#include "hlo/translate/families.h"

namespace sednn::hlo {

Translated TranslateReduce(const Instruction& reduce) {
  struct Mode {
    std::string_view combiner;
    double start;
    std::string_view op;
  };
  constexpr Mode kModes[] = {{"add", 0, "reduce_sum"},
                             {"multiply", 1, "reduce_prod"},
                             {"maximum", -INFINITY, "reduce_max"},
                             {"minimum", INFINITY, "reduce_min"}};
  if (!IsFloat(reduce.type.dtype)) return Leave("it does not reduce floats");
  for (const Mode& mode : kModes) {
    if (reduce.called.size() != 1 ||
        CombinerOf(*reduce.called[0]) != mode.combiner ||
        NumberIn(*reduce.operands[1]) != Number(mode.start)) {
      continue;
    }
    return Translation{
        Work::kReduction,
        {reduce.operands[0]},
        [op = mode.op, axes = ToDims(reduce.proto->dimensions())](
            GraphBuilder&, Translation::In in) {
          return axes.empty() ? in[0] : Reduce(op, in[0], {axes});
        }};
  }
  return Leave("it is not a plain sum, product, maximum or minimum");
}

}  // namespace sednn::hlo
