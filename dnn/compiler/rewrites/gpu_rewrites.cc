#include "dnn/compiler/rewrites.h"

namespace sednn {

void AddGpuRewrites(Target& target) {
  target.rewrites.insert(
      target.rewrites.end(),
      {SplitBatches, WidenChannels, SuitAttention, SumOneHots,
       AccumulateScatters, SinkBroadcasts, MaskGathers, SplitGates,
       HoistEpilogues, HoistReductions});
  target.last_rewrites.insert(
      target.last_rewrites.end(),
      {SplitConcatenations, Recompute, RecomputeForGathers, RepeatWideValues});
}

}  // namespace sednn
