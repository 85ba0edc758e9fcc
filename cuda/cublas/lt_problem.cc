#include "cuda/cublas/lt_problem.h"

#include <algorithm>

#include "dnn/compiler/piece/decline.h"
#include "dnn/compiler/piece/gemm_view.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

cudaDataType_t ToCudaType(DType dtype) {
  if (dtype == kF64) return CUDA_R_64F;
  if (dtype == kF32) return CUDA_R_32F;
  return dtype == kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

class Lowering {
 public:
  Lowering(const CublasApi& api, const Piece& piece, const GemmView& view)
      : api_(api), piece_(piece), view_(view) {}

  absl::StatusOr<LtProblem> Run(const std::vector<AnchorView::Link>& chain,
                                bool tf32) {
    const ValueId result = piece_.graph.outputs()[0].value;
    const DType dtype = problem_.dtype = piece_.graph.type(result).dtype;
    problem_.operands = {.a = piece_.OperandOf(view_.b_value),
                         .b = piece_.OperandOf(view_.a_value),
                         .d = piece_.OperandOf(result)};
    ASSIGN_OR_RETURN(const uint32_t epilogue, ReadEpilogue(chain));
    const GemmView::Strides& d = view_.epilogue.at(result);
    ASSIGN_OR_RETURN(const int32_t transpose_a,
                     Describe(view_.b, view_.k, view_.n, problem_.a));
    ASSIGN_OR_RETURN(const int32_t transpose_b,
                     Describe(view_.a, view_.m, view_.k, problem_.b));
    for (const auto& [strides, layout] :
         {std::pair(residual_.value_or(d), &problem_.c), {d, &problem_.d}}) {
      ASSIGN_OR_RETURN(const int32_t transposed,
                       Describe(strides, view_.m, view_.n, *layout));
      if (transposed == CUBLAS_OP_T) {
        return Decline("needs a row-major result and residual");
      }
    }

    const cublasComputeType_t compute = dtype == kF64 ? CUBLAS_COMPUTE_64F
                                        : tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                               : CUBLAS_COMPUTE_32F;
    RETURN_IF_ERROR(
        ToStatus(api_, api_.cublasLtMatmulDescInit_internal(
                           &problem_.matmul, sizeof(problem_.matmul), compute,
                           ToCudaType(AccumulatorType(dtype)))));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, transpose_a));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, transpose_b));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    if (piece_.sm_count > 0)
      RETURN_IF_ERROR(
          Set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, int32_t{piece_.sm_count}));
    return problem_;
  }

 private:
  template <typename T>
  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return ToStatus(api_, api_.cublasLtMatmulDescSetAttribute(
                              &problem_.matmul, attribute, &value, sizeof(T)));
  }

  template <typename T>
  absl::Status Set(cublasLtMatrixLayoutOpaque_t& layout,
                   cublasLtMatrixLayoutAttribute_t attribute, T value) {
    return ToStatus(api_, api_.cublasLtMatrixLayoutSetAttribute(
                              &layout, attribute, &value, sizeof(T)));
  }

  // Takes a bias and a residual in either order, and then one activation.
  absl::StatusOr<uint32_t> ReadEpilogue(
      const std::vector<AnchorView::Link>& chain) {
    uint32_t epilogue = 0;
    for (const AnchorView::Link& link : chain) {
      if ((epilogue & ~CUBLASLT_EPILOGUE_BIAS) != 0) {
        return Decline("takes nothing after an activation");
      }
      if (link.name() == "relu") {
        epilogue |= CUBLASLT_EPILOGUE_RELU;
      } else if (link.name() == "gelu_approx_tanh") {
        epilogue |= CUBLASLT_EPILOGUE_GELU;
      } else if (link.name() != "add") {
        return Decline("has no %s epilogue", link.name());
      } else if (const GemmView::Strides& s = view_.epilogue.at(link.other);
                 epilogue == 0 && s.batch == 0 && s.row == 0 && s.column == 1) {
        epilogue = CUBLASLT_EPILOGUE_BIAS;
        problem_.operands.bias = piece_.OperandOf(link.other);
      } else if (!residual_) {
        residual_ = s;
        problem_.operands.residual = piece_.OperandOf(link.other);
      } else {
        return Decline("adds at most one bias and one residual");
      }
    }
    return epilogue == 0 ? CUBLASLT_EPILOGUE_DEFAULT : epilogue;
  }

  // Describes the transpose of a [rows, columns] matrix, and returns the
  // operation that gives that transpose.
  absl::StatusOr<int32_t> Describe(GemmView::Strides strides, int64_t rows,
                                   int64_t columns,
                                   cublasLtMatrixLayoutOpaque_t& layout) {
    const bool row_major = columns == 1 || strides.column == 1;
    if (!row_major) {
      std::swap(rows, columns);
      std::swap(strides.row, strides.column);
    }
    const int64_t leading = rows == 1 ? columns : strides.row;
    if ((columns > 1 && strides.column != 1) || leading < columns) {
      return Decline("needs row- or column-major matrices");
    }
    // Its algorithm 68 is offered for these, at times alone, and fails to run.
    const int64_t span = (view_.batch - 1) * strides.batch + rows * leading;
    if (problem_.dtype == kF32 && span > INT32_MAX &&
        api_.cublasLtGetVersion() / 100 == 1306) {
      return Decline(
          "known fault: 13.6 fails on f32 matrices that span 2^31 elements");
    }
    RETURN_IF_ERROR(ToStatus(
        api_, api_.cublasLtMatrixLayoutInit_internal(&layout, sizeof(layout),
                                                     ToCudaType(problem_.dtype),
                                                     columns, rows, leading)));
    RETURN_IF_ERROR(Set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                        static_cast<int32_t>(view_.batch)));
    RETURN_IF_ERROR(Set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                        strides.batch));
    return row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
  }

  const CublasApi& api_;
  const Piece& piece_;
  const GemmView& view_;
  LtProblem problem_ = {};
  std::optional<GemmView::Strides> residual_;
};

}  // namespace

absl::Status ToStatus(const CublasApi& api, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  const std::string_view text = api.cublasLtGetStatusString(status);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
      status == CUBLAS_STATUS_INVALID_VALUE) {
    return Decline("%s", text);
  }
  return {status == CUBLAS_STATUS_ALLOC_FAILED
              ? absl::StatusCode::kResourceExhausted
              : absl::StatusCode::kInternal,
          absl::StrCat("cuBLASLt: ", text)};
}

absl::StatusOr<LtProblem> LtProblem::Of(const CublasApi& api,
                                        const Piece& piece, bool tf32) {
  ASSIGN_OR_RETURN(const AnchorView fused, AnchorView::Of(piece));
  ASSIGN_OR_RETURN(const GemmView view, GemmView::Of(piece, fused));
  ASSIGN_OR_RETURN(const auto chain, fused.AsChain());
  const DType dtype = piece.graph.outputs()[0].type.dtype;
  if (piece.graph.type(view.a_value).dtype != dtype ||
      piece.graph.type(view.b_value).dtype != dtype || !IsFloat(dtype) ||
      IsMinifloat(dtype)) {
    return Decline("takes one float type of 16 bits or more throughout");
  }
  if (std::ranges::min(piece.alignments) < kFullAlignment) {
    return Decline("needs 16-byte alignment");
  }
  if (std::max({view.batch, view.m, view.n, view.k}) > INT32_MAX) {
    return Decline("takes sizes below 2^31");
  }
  return Lowering(api, piece, view).Run(chain, tf32);
}

}  // namespace sednn::gpu
