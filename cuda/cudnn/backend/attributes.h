// Every cuDNN descriptor and attribute in use: the one table to check against
// cuDNN's reference.
#pragma once

#include "cuda/cudnn/backend/descriptor.h"

namespace sednn::gpu::cudnn {

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define KIND(Name, kind)                                             \
  inline constexpr Kind k##Name = CUDNN_BACKEND_##kind##_DESCRIPTOR; \
  using Name##Desc = Descriptor<k##Name>
#define ATTR(Name, Field, Type, id)                                            \
  inline constexpr Attribute<k##Name, Type> k##Name##Field = {CUDNN_ATTR_##id, \
                                                              #id}
// NOLINTEND(bugprone-macro-parentheses)

KIND(Tensor, TENSOR);
ATTR(Tensor, Type, cudnnDataType_t, TENSOR_DATA_TYPE);
ATTR(Tensor, Dims, int64_t, TENSOR_DIMENSIONS);
ATTR(Tensor, Strides, int64_t, TENSOR_STRIDES);
ATTR(Tensor, Uid, int64_t, TENSOR_UNIQUE_ID);
ATTR(Tensor, Alignment, int64_t, TENSOR_BYTE_ALIGNMENT);
ATTR(Tensor, IsVirtual, bool, TENSOR_IS_VIRTUAL);
ATTR(Tensor, IsByValue, bool, TENSOR_IS_BY_VALUE);
ATTR(Tensor, Reordering, cudnnBackendTensorReordering_t,
     TENSOR_REORDERING_MODE);
ATTR(Tensor, RaggedOffsets, TensorDesc, TENSOR_RAGGED_OFFSET_DESC);

KIND(Pointwise, POINTWISE);
ATTR(Pointwise, Mode, cudnnPointwiseMode_t, POINTWISE_MODE);
ATTR(Pointwise, Type, cudnnDataType_t, POINTWISE_MATH_PREC);
ATTR(Pointwise, Nan, cudnnNanPropagation_t, POINTWISE_NAN_PROPAGATION);
ATTR(Pointwise, Axis, int64_t, POINTWISE_AXIS);

KIND(PointwiseOp, OPERATION_POINTWISE);
ATTR(PointwiseOp, Settings, PointwiseDesc, OPERATION_POINTWISE_PW_DESCRIPTOR);
ATTR(PointwiseOp, X, TensorDesc, OPERATION_POINTWISE_XDESC);
ATTR(PointwiseOp, B, TensorDesc, OPERATION_POINTWISE_BDESC);
ATTR(PointwiseOp, T, TensorDesc, OPERATION_POINTWISE_TDESC);
ATTR(PointwiseOp, Y, TensorDesc, OPERATION_POINTWISE_YDESC);
ATTR(PointwiseOp, Dy, TensorDesc, OPERATION_POINTWISE_DYDESC);
ATTR(PointwiseOp, Dx, TensorDesc, OPERATION_POINTWISE_DXDESC);

KIND(Reduction, REDUCTION);
ATTR(Reduction, Mode, cudnnReduceTensorOp_t, REDUCTION_OPERATOR);
ATTR(Reduction, Type, cudnnDataType_t, REDUCTION_COMP_TYPE);

KIND(ReductionOp, OPERATION_REDUCTION);
ATTR(ReductionOp, Settings, ReductionDesc, OPERATION_REDUCTION_DESC);
ATTR(ReductionOp, X, TensorDesc, OPERATION_REDUCTION_XDESC);
ATTR(ReductionOp, Y, TensorDesc, OPERATION_REDUCTION_YDESC);

KIND(Matmul, MATMUL);
ATTR(Matmul, Type, cudnnDataType_t, MATMUL_COMP_TYPE);

KIND(MatmulOp, OPERATION_MATMUL);
ATTR(MatmulOp, Settings, MatmulDesc, OPERATION_MATMUL_DESC);
ATTR(MatmulOp, A, TensorDesc, OPERATION_MATMUL_ADESC);
ATTR(MatmulOp, B, TensorDesc, OPERATION_MATMUL_BDESC);
ATTR(MatmulOp, C, TensorDesc, OPERATION_MATMUL_CDESC);
ATTR(MatmulOp, Rows, TensorDesc, OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC);
ATTR(MatmulOp, Columns, TensorDesc, OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC);
ATTR(MatmulOp, Depth, TensorDesc, OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC);

KIND(ReshapeOp, OPERATION_RESHAPE);
ATTR(ReshapeOp, X, TensorDesc, OPERATION_RESHAPE_XDESC);
ATTR(ReshapeOp, Y, TensorDesc, OPERATION_RESHAPE_YDESC);

KIND(Rng, RNG);
ATTR(Rng, Distribution, cudnnRngDistribution_t, RNG_DISTRIBUTION);
ATTR(Rng, Probability, double, RNG_BERNOULLI_DIST_PROBABILITY);

KIND(RngOp, OPERATION_RNG);
ATTR(RngOp, Settings, RngDesc, OPERATION_RNG_DESC);
ATTR(RngOp, Seed, TensorDesc, OPERATION_RNG_SEED);
ATTR(RngOp, Offset, TensorDesc, OPERATION_RNG_OFFSET_DESC);
ATTR(RngOp, Y, TensorDesc, OPERATION_RNG_YDESC);

KIND(PagedOp, OPERATION_PAGED_CACHE_LOAD);
ATTR(PagedOp, Pool, TensorDesc, OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC);
ATTR(PagedOp, Table, TensorDesc, OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC);
ATTR(PagedOp, Lengths, TensorDesc, OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC);
ATTR(PagedOp, Y, TensorDesc, OPERATION_PAGED_CACHE_LOAD_YDESC);

KIND(Conv, CONVOLUTION);
ATTR(Conv, Type, cudnnDataType_t, CONVOLUTION_COMP_TYPE);
ATTR(Conv, Mode, cudnnConvolutionMode_t, CONVOLUTION_CONV_MODE);
ATTR(Conv, Rank, int64_t, CONVOLUTION_SPATIAL_DIMS);
ATTR(Conv, Strides, int64_t, CONVOLUTION_FILTER_STRIDES);
ATTR(Conv, Dilations, int64_t, CONVOLUTION_DILATIONS);
ATTR(Conv, Before, int64_t, CONVOLUTION_PRE_PADDINGS);
ATTR(Conv, After, int64_t, CONVOLUTION_POST_PADDINGS);

KIND(ConvOp, OPERATION_CONVOLUTION_FORWARD);
ATTR(ConvOp, Settings, ConvDesc, OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
ATTR(ConvOp, X, TensorDesc, OPERATION_CONVOLUTION_FORWARD_X);
ATTR(ConvOp, W, TensorDesc, OPERATION_CONVOLUTION_FORWARD_W);
ATTR(ConvOp, Y, TensorDesc, OPERATION_CONVOLUTION_FORWARD_Y);
ATTR(ConvOp, Alpha, float, OPERATION_CONVOLUTION_FORWARD_ALPHA);
ATTR(ConvOp, Beta, float, OPERATION_CONVOLUTION_FORWARD_BETA);

KIND(DgradOp, OPERATION_CONVOLUTION_BACKWARD_DATA);
ATTR(DgradOp, Settings, ConvDesc, OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC);
ATTR(DgradOp, X, TensorDesc, OPERATION_CONVOLUTION_BWD_DATA_DX);
ATTR(DgradOp, W, TensorDesc, OPERATION_CONVOLUTION_BWD_DATA_W);
ATTR(DgradOp, Y, TensorDesc, OPERATION_CONVOLUTION_BWD_DATA_DY);
ATTR(DgradOp, Alpha, float, OPERATION_CONVOLUTION_BWD_DATA_ALPHA);
ATTR(DgradOp, Beta, float, OPERATION_CONVOLUTION_BWD_DATA_BETA);

KIND(WgradOp, OPERATION_CONVOLUTION_BACKWARD_FILTER);
ATTR(WgradOp, Settings, ConvDesc, OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC);
ATTR(WgradOp, X, TensorDesc, OPERATION_CONVOLUTION_BWD_FILTER_X);
ATTR(WgradOp, W, TensorDesc, OPERATION_CONVOLUTION_BWD_FILTER_DW);
ATTR(WgradOp, Y, TensorDesc, OPERATION_CONVOLUTION_BWD_FILTER_DY);
ATTR(WgradOp, Alpha, float, OPERATION_CONVOLUTION_BWD_FILTER_ALPHA);
ATTR(WgradOp, Beta, float, OPERATION_CONVOLUTION_BWD_FILTER_BETA);

KIND(Resample, RESAMPLE);
ATTR(Resample, Mode, cudnnResampleMode_t, RESAMPLE_MODE);
ATTR(Resample, Type, cudnnDataType_t, RESAMPLE_COMP_TYPE);
ATTR(Resample, Nan, cudnnNanPropagation_t, RESAMPLE_NAN_PROPAGATION);
ATTR(Resample, Padding, cudnnPaddingMode_t, RESAMPLE_PADDING_MODE);
ATTR(Resample, Rank, int64_t, RESAMPLE_SPATIAL_DIMS);
ATTR(Resample, Window, cudnnFraction_t, RESAMPLE_WINDOW_DIMS);
ATTR(Resample, Strides, cudnnFraction_t, RESAMPLE_STRIDES);
ATTR(Resample, Before, cudnnFraction_t, RESAMPLE_PRE_PADDINGS);
ATTR(Resample, After, cudnnFraction_t, RESAMPLE_POST_PADDINGS);

KIND(ResampleOp, OPERATION_RESAMPLE_FWD);
ATTR(ResampleOp, Settings, ResampleDesc, OPERATION_RESAMPLE_FWD_DESC);
ATTR(ResampleOp, X, TensorDesc, OPERATION_RESAMPLE_FWD_XDESC);
ATTR(ResampleOp, Y, TensorDesc, OPERATION_RESAMPLE_FWD_YDESC);

KIND(ResampleGradOp, OPERATION_RESAMPLE_BWD);
ATTR(ResampleGradOp, Settings, ResampleDesc, OPERATION_RESAMPLE_BWD_DESC);
ATTR(ResampleGradOp, Dx, TensorDesc, OPERATION_RESAMPLE_BWD_DXDESC);
ATTR(ResampleGradOp, Dy, TensorDesc, OPERATION_RESAMPLE_BWD_DYDESC);
ATTR(ResampleGradOp, Indices, TensorDesc, OPERATION_RESAMPLE_BWD_IDXDESC);

KIND(NormOp, OPERATION_NORM_FORWARD);
ATTR(NormOp, Mode, cudnnBackendNormMode_t, OPERATION_NORM_FWD_MODE);
ATTR(NormOp, Phase, cudnnBackendNormFwdPhase_t, OPERATION_NORM_FWD_PHASE);
ATTR(NormOp, X, TensorDesc, OPERATION_NORM_FWD_XDESC);
ATTR(NormOp, Scale, TensorDesc, OPERATION_NORM_FWD_SCALE_DESC);
ATTR(NormOp, Bias, TensorDesc, OPERATION_NORM_FWD_BIAS_DESC);
ATTR(NormOp, Epsilon, TensorDesc, OPERATION_NORM_FWD_EPSILON_DESC);
ATTR(NormOp, Y, TensorDesc, OPERATION_NORM_FWD_YDESC);
ATTR(NormOp, Mean, TensorDesc, OPERATION_NORM_FWD_MEAN_DESC);
ATTR(NormOp, InvStd, TensorDesc, OPERATION_NORM_FWD_INV_VARIANCE_DESC);
ATTR(NormOp, Momentum, TensorDesc, OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC);
ATTR(NormOp, RunningMean, TensorDesc,
     OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC);
ATTR(NormOp, RunningVariance, TensorDesc,
     OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC);
ATTR(NormOp, NextMean, TensorDesc, OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC);
ATTR(NormOp, NextVariance, TensorDesc,
     OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC);
ATTR(NormOp, Peers, TensorDesc, OPERATION_NORM_FWD_PEER_STAT_DESCS);

KIND(NormGradOp, OPERATION_NORM_BACKWARD);
ATTR(NormGradOp, Mode, cudnnBackendNormMode_t, OPERATION_NORM_BWD_MODE);
ATTR(NormGradOp, Dy, TensorDesc, OPERATION_NORM_BWD_DYDESC);
ATTR(NormGradOp, X, TensorDesc, OPERATION_NORM_BWD_XDESC);
ATTR(NormGradOp, Scale, TensorDesc, OPERATION_NORM_BWD_SCALE_DESC);
ATTR(NormGradOp, Mean, TensorDesc, OPERATION_NORM_BWD_MEAN_DESC);
ATTR(NormGradOp, InvStd, TensorDesc, OPERATION_NORM_BWD_INV_VARIANCE_DESC);
ATTR(NormGradOp, Dx, TensorDesc, OPERATION_NORM_BWD_DXDESC);
ATTR(NormGradOp, Dscale, TensorDesc, OPERATION_NORM_BWD_DSCALE_DESC);
ATTR(NormGradOp, Dbias, TensorDesc, OPERATION_NORM_BWD_DBIAS_DESC);
ATTR(NormGradOp, Peers, TensorDesc, OPERATION_NORM_BWD_PEER_STAT_DESCS);

KIND(GenstatsOp, OPERATION_GEN_STATS);
ATTR(GenstatsOp, Mode, cudnnGenStatsMode_t, OPERATION_GENSTATS_MODE);
ATTR(GenstatsOp, Type, cudnnDataType_t, OPERATION_GENSTATS_MATH_PREC);
ATTR(GenstatsOp, X, TensorDesc, OPERATION_GENSTATS_XDESC);
ATTR(GenstatsOp, Sum, TensorDesc, OPERATION_GENSTATS_SUMDESC);
ATTR(GenstatsOp, SquareSum, TensorDesc, OPERATION_GENSTATS_SQSUMDESC);

KIND(FinalizeOp, OPERATION_BN_FINALIZE_STATISTICS);
ATTR(FinalizeOp, Mode, cudnnBnFinalizeStatsMode_t,
     OPERATION_BN_FINALIZE_STATS_MODE);
ATTR(FinalizeOp, Type, cudnnDataType_t, OPERATION_BN_FINALIZE_MATH_PREC);
ATTR(FinalizeOp, Sum, TensorDesc, OPERATION_BN_FINALIZE_Y_SUM_DESC);
ATTR(FinalizeOp, SquareSum, TensorDesc, OPERATION_BN_FINALIZE_Y_SQ_SUM_DESC);
ATTR(FinalizeOp, Scale, TensorDesc, OPERATION_BN_FINALIZE_SCALE_DESC);
ATTR(FinalizeOp, Bias, TensorDesc, OPERATION_BN_FINALIZE_BIAS_DESC);
ATTR(FinalizeOp, RunningMean, TensorDesc,
     OPERATION_BN_FINALIZE_PREV_RUNNING_MEAN_DESC);
ATTR(FinalizeOp, RunningVariance, TensorDesc,
     OPERATION_BN_FINALIZE_PREV_RUNNING_VAR_DESC);
ATTR(FinalizeOp, Count, TensorDesc, OPERATION_BN_FINALIZE_ACCUM_COUNT_DESC);
ATTR(FinalizeOp, Epsilon, TensorDesc, OPERATION_BN_FINALIZE_EPSILON_DESC);
ATTR(FinalizeOp, Momentum, TensorDesc,
     OPERATION_BN_FINALIZE_EXP_AVERATE_FACTOR_DESC);
ATTR(FinalizeOp, EqScale, TensorDesc, OPERATION_BN_FINALIZE_EQ_SCALE_DESC);
ATTR(FinalizeOp, EqBias, TensorDesc, OPERATION_BN_FINALIZE_EQ_BIAS_DESC);
ATTR(FinalizeOp, Mean, TensorDesc, OPERATION_BN_FINALIZE_SAVED_MEAN_DESC);
ATTR(FinalizeOp, InvStd, TensorDesc, OPERATION_BN_FINALIZE_SAVED_INV_STD_DESC);
ATTR(FinalizeOp, NextMean, TensorDesc,
     OPERATION_BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC);
ATTR(FinalizeOp, NextVariance, TensorDesc,
     OPERATION_BN_FINALIZE_UPDATED_RUNNING_VAR_DESC);

KIND(DbnOp, OPERATION_BN_BWD_WEIGHTS);
ATTR(DbnOp, Type, cudnnDataType_t, OPERATION_BN_BWD_WEIGHTS_MATH_PREC);
ATTR(DbnOp, Dy, TensorDesc, OPERATION_BN_BWD_WEIGHTS_DY_DESC);
ATTR(DbnOp, X, TensorDesc, OPERATION_BN_BWD_WEIGHTS_X_DESC);
ATTR(DbnOp, Scale, TensorDesc, OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC);
ATTR(DbnOp, Mean, TensorDesc, OPERATION_BN_BWD_WEIGHTS_MEAN_DESC);
ATTR(DbnOp, InvStd, TensorDesc, OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC);
ATTR(DbnOp, Dscale, TensorDesc, OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC);
ATTR(DbnOp, Dbias, TensorDesc, OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC);
ATTR(DbnOp, EqDy, TensorDesc, OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC);
ATTR(DbnOp, EqX, TensorDesc, OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC);
ATTR(DbnOp, EqBias, TensorDesc, OPERATION_BN_BWD_WEIGHTS_EQ_BIAS);

KIND(DequantizeOp, OPERATION_BLOCK_SCALE_DEQUANTIZE);
ATTR(DequantizeOp, Type, cudnnDataType_t,
     OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC);
ATTR(DequantizeOp, Block, int32_t, OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE);
ATTR(DequantizeOp, X, TensorDesc, OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC);
ATTR(DequantizeOp, Scale, TensorDesc,
     OPERATION_BLOCK_SCALE_DEQUANTIZE_SCALE_DESC);
ATTR(DequantizeOp, Y, TensorDesc, OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC);

#if CUDNN_VERSION >= 91500
KIND(GroupedOp, OPERATION_MOE_GROUPED_MATMUL);
ATTR(GroupedOp, Mode, cudnnMoeGroupedMatmulMode_t,
     OPERATION_MOE_GROUPED_MATMUL_MODE);
ATTR(GroupedOp, Type, cudnnDataType_t, OPERATION_MOE_GROUPED_MATMUL_MATH_PREC);
ATTR(GroupedOp, Tokens, TensorDesc, OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC);
ATTR(GroupedOp, Weights, TensorDesc, OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC);
ATTR(GroupedOp, Offsets, TensorDesc,
     OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC);
ATTR(GroupedOp, Y, TensorDesc, OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC);
#endif

KIND(Graph, OPERATIONGRAPH);
ATTR(Graph, Ops, AnyDescriptor, OPERATIONGRAPH_OPS);
ATTR(Graph, Handle, cudnnHandle_t, OPERATIONGRAPH_HANDLE);
ATTR(Graph, DynamicShapes, bool, OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED);
ATTR(Graph, EngineCount, int64_t, OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);

KIND(Device, DEVICEPROP);
ATTR(Device, Json, char, DEVICEPROP_JSON_REPRESENTATION);

KIND(KnobRange, KNOB_INFO);
ATTR(KnobRange, Type, cudnnBackendKnobType_t, KNOB_INFO_TYPE);
ATTR(KnobRange, Least, int64_t, KNOB_INFO_MINIMUM_VALUE);
ATTR(KnobRange, Most, int64_t, KNOB_INFO_MAXIMUM_VALUE);
ATTR(KnobRange, Step, int64_t, KNOB_INFO_STRIDE);

KIND(Engine, ENGINE);
ATTR(Engine, Knobs, KnobRangeDesc, ENGINE_KNOB_INFO);
ATTR(Engine, Graph, GraphDesc, ENGINE_OPERATION_GRAPH);
ATTR(Engine, Index, int64_t, ENGINE_GLOBAL_INDEX);
ATTR(Engine, SmCount, int32_t, ENGINE_SM_COUNT_TARGET);
ATTR(Engine, Device, DeviceDesc, ENGINE_DEVICEPROP);
ATTR(Engine, NumericalNotes, cudnnBackendNumericalNote_t,
     ENGINE_NUMERICAL_NOTE);
ATTR(Engine, BehaviorNotes, cudnnBackendBehaviorNote_t, ENGINE_BEHAVIOR_NOTE);

KIND(Knob, KNOB_CHOICE);
ATTR(Knob, Type, cudnnBackendKnobType_t, KNOB_CHOICE_KNOB_TYPE);
ATTR(Knob, Value, int64_t, KNOB_CHOICE_KNOB_VALUE);

KIND(Config, ENGINECFG);
ATTR(Config, Engine, EngineDesc, ENGINECFG_ENGINE);
ATTR(Config, Knobs, KnobDesc, ENGINECFG_KNOB_CHOICES);
ATTR(Config, WorkspaceSize, int64_t, ENGINECFG_WORKSPACE_SIZE);
ATTR(Config, SharedMemory, int32_t, ENGINECFG_SHARED_MEMORY_USED);

KIND(Heuristic, ENGINEHEUR);
ATTR(Heuristic, SmCount, int32_t, ENGINEHEUR_SM_COUNT_TARGET);
ATTR(Heuristic, Graph, GraphDesc, ENGINEHEUR_OPERATION_GRAPH);
ATTR(Heuristic, Mode, cudnnBackendHeurMode_t, ENGINEHEUR_MODE);
ATTR(Heuristic, Device, DeviceDesc, ENGINEHEUR_DEVICEPROP);
ATTR(Heuristic, Results, ConfigDesc, ENGINEHEUR_RESULTS);

KIND(KernelCache, KERNEL_CACHE);
ATTR(KernelCache, Graph, GraphDesc, KERNEL_CACHE_OPERATION_GRAPH);
ATTR(KernelCache, Json, char, KERNEL_CACHE_JSON_REPRESENTATION);

KIND(Plan, EXECUTION_PLAN);
ATTR(Plan, KernelCache, KernelCacheDesc, EXECUTION_PLAN_KERNEL_CACHE);
ATTR(Plan, Config, ConfigDesc, EXECUTION_PLAN_ENGINE_CONFIG);
ATTR(Plan, Handle, cudnnHandle_t, EXECUTION_PLAN_HANDLE);
ATTR(Plan, Device, DeviceDesc, EXECUTION_PLAN_DEVICEPROP);
ATTR(Plan, WorkspaceSize, int64_t, EXECUTION_PLAN_WORKSPACE_SIZE);
ATTR(Plan, Json, char, EXECUTION_PLAN_JSON_REPRESENTATION);

KIND(Pack, VARIANT_PACK);
ATTR(Pack, Uids, int64_t, VARIANT_PACK_UNIQUE_IDS);
ATTR(Pack, Pointers, void*, VARIANT_PACK_DATA_POINTERS);
ATTR(Pack, Workspace, void*, VARIANT_PACK_WORKSPACE);

#undef KIND
#undef ATTR

}  // namespace sednn::gpu::cudnn
