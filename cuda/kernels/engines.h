// The engines whose kernels were compiled with the library. docs/kernels.md
// gives their schemes and limits. `executor` is null for a described device.
#pragma once

#include <memory>

#include "dnn/compiler/engine.h"
#include "dnn/ops/attention/attention.h"

namespace sednn::gpu {

// "kernel_row_norm": layer and RMS norm, and their gradients.
std::unique_ptr<Engine> MakeRowNormEngine(const DeviceDescription& device,
                                          StreamExecutor* executor);

// "kernel_batch_norm": batch norm and its gradient, alone or in a group.
std::unique_ptr<Engine> MakeBatchNormEngine(const DeviceDescription& device,
                                            StreamExecutor* executor);

// "kernel_decode": attention for a few queries.
std::unique_ptr<Engine> MakeDecodeEngine(const DeviceDescription& device,
                                         StreamExecutor* executor);
// Declines an op that it does not take in any layout.
absl::Status CheckDecodeOp(const AttentionOp& op);

// How many blocks of the batch norm's kernel a multiprocessor holds, when they
// keep as much on chip as they can.
absl::StatusOr<int> BatchNormOccupancy(StreamExecutor& executor, bool backward);

}  // namespace sednn::gpu
