// Every cuDNN descriptor and attribute in use: the one table to check against
// cuDNN's reference.
#pragma once

#include "cuda/cudnn/descriptor.h"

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
ATTR(ConvOp, AlphaF64, double, OPERATION_CONVOLUTION_FORWARD_ALPHA);
ATTR(ConvOp, BetaF64, double, OPERATION_CONVOLUTION_FORWARD_BETA);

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

KIND(Graph, OPERATIONGRAPH);
ATTR(Graph, Ops, AnyDescriptor, OPERATIONGRAPH_OPS);
ATTR(Graph, Handle, cudnnHandle_t, OPERATIONGRAPH_HANDLE);

KIND(Device, DEVICEPROP);
ATTR(Device, Json, char, DEVICEPROP_JSON_REPRESENTATION);

KIND(Engine, ENGINE);
ATTR(Engine, Graph, GraphDesc, ENGINE_OPERATION_GRAPH);
ATTR(Engine, Index, int64_t, ENGINE_GLOBAL_INDEX);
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

KIND(Heuristic, ENGINEHEUR);
ATTR(Heuristic, Graph, GraphDesc, ENGINEHEUR_OPERATION_GRAPH);
ATTR(Heuristic, Mode, cudnnBackendHeurMode_t, ENGINEHEUR_MODE);
ATTR(Heuristic, Device, DeviceDesc, ENGINEHEUR_DEVICEPROP);
ATTR(Heuristic, Results, ConfigDesc, ENGINEHEUR_RESULTS);

KIND(Plan, EXECUTION_PLAN);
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
