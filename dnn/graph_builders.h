// XLA's builders. Each gives a graph that is prepared and built; docs/plugin.md
// has the order of its operands.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/dnn_graph.h"
#include "dnn/graph/subgraph.h"
#include "dnn/tensor_descriptor.h"

namespace sednn::dnn {

struct ScoreModFunc {
  // From `MakeScoreMod`. Its gradient is derived.
  std::optional<Subgraph> function;
  // The `aux` operands. Each is padded to rank 4 with trailing ones, unless it
  // is the table of a lookup.
  std::vector<TensorDescriptor> extras;
  // From `MakeMaskMod`.
  std::optional<Subgraph> mask;
  // A backward gives the gradients of so many extras, from the first on.
  std::vector<TensorDescriptor> gradients;
};

// With dropout, the state starts as after `InitDropoutState(ordinal + 1, seed,
// 16)`, where a forward's seed is 0.
absl::StatusOr<DnnGraph> GetCudnnFlashAttentionOperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_descriptor,
    const MatmulTensorDescriptor& k_descriptor,
    const MatmulTensorDescriptor& v_descriptor,
    const TensorDescriptor& o_descriptor,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& stats_descriptor,
    const std::optional<TensorDescriptor>& page_table_k_descriptor,
    const std::optional<TensorDescriptor>& page_table_v_descriptor,
    double scale, bool use_dropout, std::optional<double> dropout_rate,
    FMHAMaskKind mask_type, int sliding_window_length, int max_seg_per_batch,
    const ScoreModFunc* score_mod);

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionBackwardOperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_desc,
    const MatmulTensorDescriptor& k_desc, const MatmulTensorDescriptor& p_desc,
    const MatmulTensorDescriptor& v_desc, const MatmulTensorDescriptor& do_desc,
    const TensorDescriptor& dq_desc, const TensorDescriptor& dk_desc,
    const TensorDescriptor& dv_desc,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& dbias_descriptor,
    std::optional<double> dropout_rate, std::optional<int64_t> seed,
    double scale, bool use_dropout, bool use_bias, FMHAMaskKind mask_type,
    bool force_deterministic, int sliding_window_length, int max_seg_per_batch,
    const ScoreModFunc* score_mod);

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionF8OperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_descriptor,
    const MatmulTensorDescriptor& k_descriptor,
    const MatmulTensorDescriptor& v_descriptor,
    const TensorDescriptor& o_descriptor,
    const std::optional<TensorDescriptor>& stats_descriptor, double scale,
    FMHAMaskKind mask_type);

absl::StatusOr<DnnGraph> GetCudnnFlashAttentionBackwardF8OperationGraph(
    DnnSupport& dnn_support, const MatmulTensorDescriptor& q_desc,
    const MatmulTensorDescriptor& k_desc, const MatmulTensorDescriptor& p_desc,
    const MatmulTensorDescriptor& v_desc, const MatmulTensorDescriptor& do_desc,
    const TensorDescriptor& dq_desc, const TensorDescriptor& dk_desc,
    const TensorDescriptor& dv_desc, double scale, FMHAMaskKind mask_type);

absl::StatusOr<DnnGraph> GetCudnnBlockScaledDotOperationGraph(
    DnnSupport& dnn_support, const TensorDescriptor& lhs_data,
    const TensorDescriptor& lhs_scale, const TensorDescriptor& rhs_data,
    const TensorDescriptor& rhs_scale, DataType result_type, int block_size,
    bool has_global_scale);

}  // namespace sednn::dnn
