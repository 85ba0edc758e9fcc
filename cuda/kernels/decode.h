#pragma once

#include <limits>

#include "cuda/kernels/array.h"

namespace sednn::gpu {

struct DecodeArguments {
  // A warp takes this many keys at a time, for this many queries of any heads.
  static constexpr int kTile = 16;
  // The tiles that it has under way.
  static constexpr int kDepth = 3;
  static constexpr int kMaxThreads = 128;
  static constexpr int kMergeThreads = 512;
  // The parts that a merging thread loads at a time.
  static constexpr int kMergeBatch = 8;
  // A part's results for a row, in the workspace, are its largest score, its
  // sum of exponentials, and from this float on its weighted values.
  static constexpr int kHeader = 4;

  // Strides, in elements.
  struct Rows {
    int64_t sample = 0;  // Or page.
    int64_t head = 0;
    int64_t row = 0;
  };
  // Dense, it has a page per sample and no table.
  struct Cache {
    Rows strides;
    Rows table;  // `row` leads from an entry to the next.
    int64_t pages = 0;
    int page_size = 0;
    int size = 0;  // Of a row.
  };

  Array q;
  Array k;
  Array v;
  Array k_pages;
  Array v_pages;
  Array lengths;
  Array mask;  // Of bools.
  Array scale;
  Array sink = {.fill = -std::numeric_limits<float>::infinity()};
  Array o;
  Array lse;
  void* workspace = nullptr;  // float[batch][heads][queries][parts][]

  Rows q_strides;
  Rows o_strides;
  Rows lse_strides;
  Rows mask_strides;
  int64_t mask_key_stride = 0;
  Cache keys;
  Cache values;
  int64_t length_stride = 0;
  int64_t sink_stride = 0;

  int batch = 0;
  int heads = 0;
  int group = 0;  // Heads that share keys.
  int queries = 0;
  int max_keys = 0;
  // Query i sees the keys j with i + δ - window < j ≤ i + δ + lookahead.
  int window = 0;
  int lookahead = 0;
  bool bottom_right = false;
  int parts = 0;  // Warps that share the keys.
  // The merging blocks that start long before the parts end, and use that time
  // to warm the instruction cache.
  int warming_blocks = 0;
};

// `size` is 64, 128 or 256, and at least that of a key and of a value.
const void* DecodeKernel(Element element, bool fp8_cache, int size);
const void* DecodeMergeKernel();

}  // namespace sednn::gpu
