// Kernels that give cuDNN safe copies of operands that it trusts too far.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace sednn::gpu::cudnn {

// Copies each sample's rows, up to its length, into a row-major tensor
// [batch, heads, rows, width], and puts zeros after them.
struct LiveRows {
  // Strides and the width count 16-byte words.
  int64_t sample_stride = 0;  // Or that of a page.
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int width = 0;
  int batch = 0;
  int heads = 0;
  int rows = 0;
  // The zeros end at the next multiple of this. Later rows are not written.
  int zeros_up_to = 0;
  // For a pool. A negative entry of the table stands for a page of zeros.
  int page_size = 0;
  int pages_per_sample = 0;
};

// `pages` is null for a dense tensor.
cudaError_t LaunchCopyLiveRows(cudaStream_t stream, const LiveRows& shape,
                               const void* from, const int32_t* lengths,
                               const int32_t* pages, void* to);

// Writes offsets that ascend from 0 within the rows, and give each row the
// group that `given` does: the last that starts at or before it. `unclaimed`
// gets the count of the rows before any group's start.
cudaError_t LaunchOrderOffsets(cudaStream_t stream, int groups, int rows,
                               const int32_t* given, int32_t* ordered,
                               int32_t* unclaimed);

// A matrix of 16-bit elements.
struct MatrixRows {
  int columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// Sets the first `*count` rows to zero.
cudaError_t LaunchClearRows(cudaStream_t stream, const MatrixRows& shape,
                            const int32_t* count, uint16_t* matrix);

// Their first launch would otherwise wait for the device.
cudaError_t LoadOperandGuards();

}  // namespace sednn::gpu::cudnn
