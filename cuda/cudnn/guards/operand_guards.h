// Kernels that give cuDNN safe copies of operands that it trusts too far, each
// with its parameters.
#pragma once

#include <cstdint>

namespace sednn::gpu::cudnn {

// Copies each sample's rows, up to its length, into a row-major tensor
// [batch, heads, rows, width], and puts zeros after them.
struct LiveRows {
  static constexpr int kThreads = 256;
  static constexpr int kWordsPerBlock = 4 * kThreads;

  constexpr int BlocksPerHead() const {
    return (rows * width + kWordsPerBlock - 1) / kWordsPerBlock;
  }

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

// (LiveRows, from, lengths, pages, to). `pages` is null for a dense tensor.
const void* CopyLiveRowsKernel();

// (groups, rows, given, ordered, unclaimed), in one warp. Writes offsets that
// ascend from 0 within the rows, and give each row the group that `given` does:
// the last that starts at or before it. `unclaimed` gets the count of the rows
// before any group's start.
const void* OrderOffsetsKernel();

// A matrix of 16-bit elements.
struct MatrixRows {
  int columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// (MatrixRows, count, matrix), in any grid. Sets the first `*count` rows to 0.
const void* ClearRowsKernel();

}  // namespace sednn::gpu::cudnn
