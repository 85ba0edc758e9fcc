#pragma once

#include <cublasLt.h>

#include "absl/status/statusor.h"
#include "cuda/runtime/vendor_apis.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu {

// A piece as cuBLASLt's D = activation(A B + beta C + bias). cuBLASLt is
// column-major, so it computes the transposed result, and A is the piece's b.
struct LtProblem {
  // Declines what cuBLASLt's epilogues or layouts cannot express.
  static absl::StatusOr<LtProblem> Of(const CublasApi& api, const Piece& piece,
                                      bool tf32);

  // These are plain data, so a launch changes the bias in its own copy.
  cublasLtMatmulDescOpaque_t matmul;
  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t b;
  cublasLtMatrixLayoutOpaque_t c;
  cublasLtMatrixLayoutOpaque_t d;

  DType dtype;
  // Positions among the step's operands.
  struct {
    int a;
    int b;
    int residual = kNone;
    int bias = kNone;
    int d;
  } operands;
};

absl::Status ToStatus(const CublasApi& api, cublasStatus_t status);

}  // namespace sednn::gpu
