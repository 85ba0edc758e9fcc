// The functions used from NVIDIA's libraries. `Import<Api>()` loads one.
#pragma once

#include <cublasLt.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

#include "absl/strings/str_cat.h"
#include "cuda/runtime/library.h"

namespace sednn::gpu {

struct CudnnApi {
  Library library{"libcudnn.so.9", SEDNN_CUDNN_LIBRARY_DIR};
  SEDNN_IMPORT(cudnnGetVersion);
  SEDNN_IMPORT(cudnnGetErrorString);
  SEDNN_IMPORT(cudnnGetLastErrorString);
  SEDNN_IMPORT(cudnnCreate);
  SEDNN_IMPORT(cudnnDestroy);
  SEDNN_IMPORT(cudnnSetStream);
  SEDNN_IMPORT(cudnnBackendCreateDescriptor);
  SEDNN_IMPORT(cudnnBackendDestroyDescriptor);
  SEDNN_IMPORT(cudnnBackendSetAttribute);
  SEDNN_IMPORT(cudnnBackendGetAttribute);
  SEDNN_IMPORT(cudnnBackendFinalize);
  SEDNN_IMPORT(cudnnBackendExecute);
};

struct CublasApi {
  Library library{absl::StrCat("libcublasLt.so.", CUDART_VERSION / 1000),
                  SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(cublasLtGetVersion);
  SEDNN_IMPORT(cublasLtGetStatusString);
  SEDNN_IMPORT(cublasLtCreate);
  SEDNN_IMPORT(cublasLtDestroy);
  SEDNN_IMPORT(cublasLtMatmul);
  SEDNN_IMPORT(cublasLtMatmulDescInit_internal);
  SEDNN_IMPORT(cublasLtMatmulDescSetAttribute);
  SEDNN_IMPORT(cublasLtMatrixLayoutInit_internal);
  SEDNN_IMPORT(cublasLtMatrixLayoutSetAttribute);
  SEDNN_IMPORT(cublasLtMatmulPreferenceInit_internal);
  SEDNN_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  SEDNN_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  SEDNN_IMPORT(cublasLtMatmulAlgoConfigGetAttribute);
};

struct NvrtcApi {
  // NVRTC looks for this by name alone, which fails outside the loader's path.
  Library builtins{absl::StrCat("libnvrtc-builtins.so.", CUDART_VERSION / 1000,
                                ".", CUDART_VERSION % 1000 / 10),
                   SEDNN_CUDA_LIBRARY_DIR};
  Library library{absl::StrCat("libnvrtc.so.", CUDART_VERSION / 1000),
                  SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(nvrtcVersion);
  SEDNN_IMPORT(nvrtcGetErrorString);
  SEDNN_IMPORT(nvrtcCreateProgram);
  SEDNN_IMPORT(nvrtcDestroyProgram);
  SEDNN_IMPORT(nvrtcCompileProgram);
  SEDNN_IMPORT(nvrtcGetProgramLogSize);
  SEDNN_IMPORT(nvrtcGetProgramLog);
  SEDNN_IMPORT(nvrtcGetCUBINSize);
  SEDNN_IMPORT(nvrtcGetCUBIN);
  SEDNN_IMPORT(nvrtcGetPTXSize);
  SEDNN_IMPORT(nvrtcGetPTX);
  SEDNN_IMPORT(nvrtcGetNumSupportedArchs);
  SEDNN_IMPORT(nvrtcGetSupportedArchs);
};

// As 91900 for 9.19.0, or 0 if cuDNN cannot be loaded.
inline int LoadedCudnnVersion() {
  const auto api = Import<CudnnApi>();
  return api.ok() ? static_cast<int>((*api)->cudnnGetVersion()) : 0;
}

}  // namespace sednn::gpu
