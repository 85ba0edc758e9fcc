#pragma once

#include "cuda/kernels/array.h"

namespace sednn::gpu {

struct RowNormArguments {
  static constexpr int kMaxThreads = 512;
  // Of a row, in one thread.
  static constexpr int kVectors = 4;
  // Or in a backward whose team is large enough.
  static constexpr int kFewVectors = 2;
  // The rows that a backward's team has under way, by its vectors.
  template <int Vectors>
  static constexpr int kDepth = Vectors == kVectors ? 2 : 3;

  Array x;
  Array other;  // What a forward adds to x first, or a backward's dy.
  Array scale;
  Array bias;
  Array epsilon;
  Array factor = {.fill = 1};  // Of `cast`.
  Array mean;
  Array inv_std;
  Array sum;   // x + other.
  Array y;     // Or dx.
  Array cast;  // y times `factor`, in any float type.
  Array dscale;
  Array dbias;
  void* workspace = nullptr;  // float4[sets][2][quads]

  int rows = 0;
  int length = 0;
  int quads = 0;  // length / 4, rounded up.
  bool centered = false;
  float share = 0;   // 1 / length
  int row_step = 0;  // From a turn to the next.
  int cluster = 1;   // Blocks per row.
  int sets = 0;      // Of blocks that take different rows.
  int turns = 1;     // Rows per team: several only in a backward.

  int ahead = 0;  // The rows by which a forward prefetches.
};

const void* RowNormKernel(Element element, bool wide);
// Wide. It takes x, y, the statistics, a scale and if `centered` a bias in
// memory, and an epsilon that is not.
const void* UsualRowNormKernel(Element element, Element parameters,
                               bool centered);
const void* RowNormBackwardKernel(Element element, bool wide);
// Wide, with `kFewVectors`.
const void* ShortRowNormBackwardKernel(Element element);
const void* RowNormSumKernel();

}  // namespace sednn::gpu
