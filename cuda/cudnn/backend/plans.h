// Between cuDNN's engines and configurations, and plans.
#pragma once

#include "cuda/cudnn/backend/operation_graph.h"
#include "dnn/compiler/piece/plan.h"

namespace sednn::gpu::cudnn {

// Beside cuDNN's own knobs. It selects `Form::ordered`.
inline constexpr int64_t kOrderedKnob = 1000;

bool IsAttentionBackward(const Piece& piece);
// Whether cuDNN compiles it at run time.
absl::StatusOr<bool> IsGenerated(const EngineDesc& engine);

// These two decline an engine that loses precision.
absl::StatusOr<Plan> PlanOf(const ConfigDesc& config,
                            const OperationGraph& lowered);
absl::StatusOr<PlanFamily> FamilyOf(const EngineDesc& engine,
                                    const OperationGraph& lowered);

absl::StatusOr<ConfigDesc> Configure(const EngineDesc& engine,
                                     const Plan& plan);

}  // namespace sednn::gpu::cudnn
