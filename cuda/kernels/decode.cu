// Attention for a few queries. The keys that a sample has are dealt out, a tile
// at a time, to warps all over the chip. Each keeps a running softmax for all
// the heads that share those keys, and a second kernel merges the parts.
//
// The order of a sum's terms is free, and so is that of a product's columns. So
// a lane reads whole vectors of the ring and takes them for its tensor-core
// fragments as they are: in the PTX manual's terms, it has keys g and g + 8,
// and values 2 t, 2 t + 1, 2 t + 8 and 2 t + 9.
#include "cuda/device/formulas.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/isa/mma.cuh"
#include "cuda/device/pipeline.cuh"
#include "cuda/device/reduce.cuh"
#include "cuda/kernels/array.cuh"
#include "cuda/kernels/decode.h"

namespace sednn::gpu {
namespace device {
namespace {

using Arguments = DecodeArguments;

constexpr int kTile = Arguments::kTile;
constexpr int N = 8;  // Elements in a vector, whatever the cache's type.

using Pairs = Words<f16, N>;

// A vector of the cache, as pairs of `T`.
template <class T, class Stored>
DEVICE Pairs PairsOf(const Vector<Stored, N>& slot, Element element) {
  if constexpr (sizeof(Stored) == 2) {
    return __builtin_bit_cast(Pairs, *reinterpret_cast<const uint4*>(&slot));
  } else {
    const auto narrow =
        *reinterpret_cast<const Vector<uint16_t, N / 2>*>(&slot);
    Pairs pairs;
    UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const u32 halves = element == Element::kF8E4M3
                             ? HalvesOf<f8e4m3>(narrow.lanes[i])
                             : HalvesOf<f8e5m2>(narrow.lanes[i]);
      pairs.lanes[i] = kIsSame<T, f16>
                           ? halves
                           : Pair<T>(FromHalf(halves), FromHalf(halves >> 16));
    }
    return pairs;
  }
}

// Null for a row that reads as zeros.
template <class Stored>
DEVICE const Stored* RowOf(const Array& data, const Array& table,
                           const Arguments::Cache& cache, int sample, int head,
                           int key) {
  int64_t page = sample;
  if (table.data != nullptr) {
    const int entry = unsigned(key) / cache.page_size;
    page = GetInteger(table,
                      sample * cache.table.sample + entry * cache.table.row);
    key -= entry * cache.page_size;
    if (page < 0 || page >= cache.pages) return nullptr;
  }
  return DataOf<Stored>(data) + page * cache.strides.sample +
         head * cache.strides.head + key * cache.strides.row;
}

DEVICE float* PartOf(const Arguments& a, int64_t row, int part) {
  return static_cast<float*>(a.workspace) +
         (row * a.parts + part) * (Arguments::kHeader + a.values.size);
}

// The mask of the rows that share a head's keys. Past the last row, it repeats
// that one.
struct Mask {
  DEVICE bool Shows(int row, int key) const {
    row = min(row, a.group * a.queries - 1);
    return DataOf<uint8_t>(a.mask)[sample * a.mask_strides.sample +
                                   (head * a.group + row / a.queries) *
                                       a.mask_strides.head +
                                   row % a.queries * a.mask_strides.row +
                                   key * a.mask_key_stride] != 0;
  }

  // Drops the first and the last of a warp's tiles that no row sees, such as
  // the unused end of a static cache. Tile i starts at the key `start + i
  // step`.
  DEVICE void Trim(int first_row, int end, int step, int& start,
                   int& tiles) const {
    const int rows = a.mask_strides.head == 0 ? min(a.queries, kTile) : kTile;
    const int lane = threadIdx.x % kWarp;
    int first = tiles, last = -1;
    for (int row = first_row; row < first_row + rows; ++row) {
#pragma unroll 4
      for (int tile = lane / kTile; tile < tiles; tile += kWarp / kTile) {
        if (Shows(row, min(start + tile * step + lane % kTile, end - 1)))
          first = min(first, tile), last = max(last, tile);
      }
    }
    first = __reduce_min_sync(kWholeWarp, first);
    start += first * step;
    tiles = max(__reduce_max_sync(kWholeWarp, last) + 1 - first, 0);
  }

  const Arguments& a;
  int sample;
  int head;
};

template <class T, class Stored, int Size>
__global__ void __launch_bounds__(Arguments::kMaxThreads, 1)
    Decode(const __grid_constant__ Arguments a) {
  constexpr int kOfKey = Size / N / 4,
                kOfValue = Size / N / 8;  // Vectors, in a lane.
  const int g = threadIdx.x % kWarp / 4, t = threadIdx.x % 4;
  const int rows = a.group * a.queries, row_tiles = (rows + kTile - 1) / kTile;
  unsigned task = blockIdx.x * (blockDim.x / kWarp) + threadIdx.x / kWarp;
  const auto take = [&](int count) {
    const int digit = task % count;
    task /= count;
    return digit;
  };
  const int part = take(a.parts), first_row = take(row_tiles) * kTile;
  const int head = take(a.heads / a.group), sample = task;
  AwaitPreviousKernel();
  ReleaseNextKernel();
  if (sample >= a.batch) return;

  const int length =
      a.lengths.data == nullptr
          ? a.max_keys
          : min(max(GetInteger(a.lengths, sample * a.length_stride),
                    int64_t{0}),
                int64_t{a.max_keys});
  const int diagonal = a.bottom_right ? length - a.queries : 0;
  const int end = min(length, diagonal + a.queries + a.lookahead);
  const int step = a.parts * kTile;
  int start = max(diagonal - a.window + 1, 0) + part * kTile;
  int tiles = (max(end - start, 0) + step - 1) / step;

  // A stage has a tile's keys and then its values. A row's vectors are
  // shuffled, so that lanes read from different banks.
  constexpr int kPerRow = Size / N, kBytes = N * sizeof(Stored),
                kDepth = Arguments::kDepth;
  constexpr int kStage = 2 * kTile * kPerRow * kBytes;
  const int lane = threadIdx.x % kWarp;
  const Slot ring = Slot::At(threadIdx.x / kWarp * kDepth * kStage);
  const auto slot = [&](unsigned tile, int row, int vector) {
    const int shuffle = row < kTile ? row % 2 * 4 : row & 6;
    return ring + tile % kDepth * kStage +
           (row * kPerRow + (vector ^ shuffle)) * kBytes;
  };
  const auto read = [&](int tile, int row, int vector) {
    return PairsOf<T>(slot(tile, row, vector).template As<Vector<Stored, N>>(),
                      row < kTile ? a.k.element : a.v.element);
  };
  // Each lane finds a row, and then neighbours fetch neighbouring vectors.
  const auto fetch = [&](int tile) {
    const int key = start + tile * step + lane % kTile;
    const Stored* own = nullptr;
    if (key < end) {
      own = lane < kTile
                ? RowOf<Stored>(a.k, a.k_pages, a.keys, sample, head, key)
                : RowOf<Stored>(a.v, a.v_pages, a.values, sample, head, key);
    }
    __syncwarp();  // All have read the stage.
    UNROLL
    for (int first = 0; first < 2 * kTile; first += kWarp / kPerRow) {
      const int row = first + lane / kPerRow, column = lane % kPerRow * N;
      const auto* const from = reinterpret_cast<const Stored*>(
          __shfl_sync(kWholeWarp, reinterpret_cast<uintptr_t>(own), row));
      const int size = first < kTile ? a.keys.size : a.values.size;
      Fetch<N, true>(slot(tile, row, lane % kPerRow), from + column,
                     from && column < size ? N : 0);
    }
  };

  // A lane has the rows g and g + 8. Loads return in order, so these go first.
  Pairs q[2][kOfKey] = {};
  int center[2];
  UNROLL
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + g + 8 * r;
    center[r] = row % a.queries + diagonal;
    const T* const from =
        DataOf<T>(a.q) + sample * a.q_strides.sample +
        (head * a.group + row / a.queries) * a.q_strides.head +
        row % a.queries * a.q_strides.row;
    UNROLL
    for (int i = 0; i < kOfKey; ++i) {
      const int column = (4 * i + t) * N;
      if (row < rows && column < a.keys.size)
        q[r][i] =
            PairsOf<T>(*reinterpret_cast<const Vector<T>*>(from + column), {});
    }
  }

  const Mask mask = {a, sample, head};
  if (a.mask.data != nullptr) mask.Trim(first_row, end, step, start, tiles);
  Pipeline<kDepth>::Start(tiles, fetch);
  const float scale = GetFloat(a.scale);
  float largest[2] = {-INFINITY, -INFINITY}, sum[2] = {},
        o[kOfValue][N][4] = {};
  Pipeline<kDepth>::Run(tiles, fetch, [&](int tile) {
    __syncwarp();  // All have their vectors.
    const auto key_of = [&](int i) {
      return start + tile * step + 2 * t + i % 2 + i / 2 * 8;
    };
    unsigned hidden = 0;  // A bit for each of the lane's scores.
    if (a.mask.data != nullptr) {
      UNROLL
      for (int i = 0; i < 8; ++i) {
        hidden |=
            !mask.Shows(first_row + g + i / 4 * 8, min(key_of(i % 4), end - 1))
            << i;
      }
    }
    float s[2][4] = {};
    UNROLL
    for (int i = 0; i < kOfKey; ++i) {
      UNROLL
      for (int half = 0; half < 2; ++half) {
        const Pairs k = read(tile, g + 8 * half, 4 * i + t);
        UNROLL
        for (int w = 0; w < N / 2; w += 2) {
          Mma<T>(s[half],
                 {q[0][i].lanes[w], q[1][i].lanes[w], q[0][i].lanes[w + 1],
                  q[1][i].lanes[w + 1]},
                 k.lanes[w], k.lanes[w + 1]);
        }
      }
    }

    unsigned weights[4];
    float fade[2];
    UNROLL
    for (int r = 0; r < 2; ++r) {
      float scores[4], top = largest[r];
      UNROLL
      for (int i = 0; i < 4; ++i) {
        const int key = key_of(i);
        const bool visible = key < end && key - center[r] <= a.lookahead &&
                             center[r] - key < a.window &&
                             (hidden >> (4 * r + i) & 1) == 0;
        scores[i] = visible ? s[i / 2][2 * r + i % 2] * scale : -INFINITY;
        top = fmaxf(top, scores[i]);
      }
      top = ReduceOverLanes(
          top, [](float a, float b) { return fmaxf(a, b); }, 1, 4);
      fade[r] = __expf(largest[r] - SoftmaxShift(top));
      largest[r] = top;
      sum[r] *= fade[r];
      UNROLL
      for (float& score : scores)
        sum[r] += score = __expf(score - SoftmaxShift(top));
      weights[r] = Pair<T>(scores[0], scores[1]);
      weights[r + 2] = Pair<T>(scores[2], scores[3]);
    }

    UNROLL
    for (int i = 0; i < kOfValue; ++i) {
      Pairs v[4];
      UNROLL
      for (int key = 0; key < 4; ++key)
        v[key] = read(tile, kTile + 2 * t + key % 2 + key / 2 * 8, 8 * i + g);
      UNROLL
      for (int l = 0; l < N; ++l) {
        const unsigned halves = l % 2 == 0 ? 0x5410 : 0x7632;
        UNROLL
        for (int e = 0; e < 4; ++e) o[i][l][e] *= fade[e / 2];
        Mma<T>(o[i][l], weights,
               __byte_perm(v[0].lanes[l / 2], v[1].lanes[l / 2], halves),
               __byte_perm(v[2].lanes[l / 2], v[3].lanes[l / 2], halves));
      }
    }
  });

  ReduceEachOverLanes(sum, Plus(), 1, 4);
  UNROLL
  for (int r = 0; r < 2; ++r) {
    const int row = first_row + g + 8 * r;
    if (row >= rows) continue;
    float* const out = PartOf(
        a, (int64_t{sample} * a.heads + head * a.group) * a.queries + row,
        part);
    if (t == 0) Store<true>(out, {largest[r], sum[r], 0.F, 0.F}, 4);
    UNROLL
    for (int i = 0; i < 2 * kOfValue; ++i) {
      const int column = (i / 2 * 8 + 2 * t + i % 2) * N;
      float values[N];
      UNROLL
      for (int l = 0; l < N; ++l) values[l] = o[i / 2][l][2 * r + i % 2];
      Store<true>(out + Arguments::kHeader + column, values,
                  column < a.values.size ? N : 0);
    }
  }
}

// Over some keys: the largest score, and relative to it the sum of the
// exponentials and of a column's weighted values.
struct Part {
  // Adds `get(i)` for every `step`th i from `first` up to `end`.
  template <class GetPart>
  DEVICE void Add(int first, int step, int end, GetPart get) {
    ROLLED
    for (; first < end; first += Arguments::kMergeBatch * step) {
      Part parts[Arguments::kMergeBatch];
      UNROLL
      for (int i = 0; i < Arguments::kMergeBatch; ++i)
        parts[i] =
            first + i * step < end ? get(first + i * step) : Part{-INFINITY};
      float top = largest;
      UNROLL
      for (const Part& part : parts) top = fmaxf(top, part.largest);
      const float fade = __expf(largest - SoftmaxShift(top));
      *this = {top, sum * fade, value * fade};
      UNROLL
      for (const Part& part : parts) {
        const float weight = __expf(part.largest - SoftmaxShift(top));
        sum += part.sum * weight;
        value += part.value * weight;
      }
    }
  }

  float largest;
  float sum;
  float value;
};

// A block takes 32 columns of a row, and each of its warps some of the parts.
__global__ void __launch_bounds__(Arguments::kMergeThreads)
    Merge(const __grid_constant__ Arguments a) {
  __shared__ Part of_warps[Arguments::kMergeThreads];
  const int slices = (a.values.size + kWarp - 1) / kWarp,
            row = blockIdx.x / slices;
  const int column = blockIdx.x % slices * kWarp + threadIdx.x % kWarp;
  const int query = row % a.queries, head = row / a.queries % a.heads,
            sample = row / a.queries / a.heads;
  const auto at = [&](const Arguments::Rows& strides) {
    return sample * strides.sample + head * strides.head + query * strides.row;
  };
  const int64_t in_o = at(a.o_strides) + column, in_lse = at(a.lse_strides);
  const float sink = GetFloat(a.sink, head * a.sink_stride);
  // Fetching this code from memory takes as long as running it. So while a
  // block waits for the parts, it warms the instruction cache with a dry run,
  // which reads the first bytes of q and stores nothing.
  ROLLED
  for (int pass = blockIdx.x >= a.warming_blocks; pass < 2; ++pass) {
    const bool real = pass > 0;
    Part total = threadIdx.x < kWarp ? Part{sink, 1} : Part{-INFINITY};
    const float* const parts = real ? PartOf(a, row, 0) : DataOf<float>(a.q);
    const int pitch = real ? Arguments::kHeader + a.values.size : 0,
              value = real ? Arguments::kHeader + min(column, a.values.size - 1)
                           : 0;
    __syncthreads();
    if (real) AwaitPreviousKernel(), ReleaseNextKernel();
    total.Add(threadIdx.x / kWarp, blockDim.x / kWarp, a.parts, [&](int i) {
      const float* const part = parts + i * pitch;
      return Part{part[0], part[1], part[value]};
    });
    of_warps[threadIdx.x] = total;
    __syncthreads();
    if (threadIdx.x >= kWarp) continue;
    total.Add(threadIdx.x + kWarp, kWarp, blockDim.x,
              [&](int i) { return of_warps[i]; });
    if (real && column < a.values.size)
      PutFloat(a.o, in_o,
               total.sum == 0 ? 0 : __fdividef(total.value, total.sum));
    if (real && column == 0)
      PutFloat(a.lse, in_lse, SoftmaxShift(total.largest) + logf(total.sum));
  }
}

template <class T, class Stored>
const void* OfSize(int size) {
  return reinterpret_cast<const void*>(size == 64    ? Decode<T, Stored, 64>
                                       : size == 128 ? Decode<T, Stored, 128>
                                                     : Decode<T, Stored, 256>);
}

}  // namespace
}  // namespace device

const void* DecodeKernel(Element element, bool fp8_cache, int size) {
  if (element == Element::kF16)
    return fp8_cache ? device::OfSize<device::f16, uint8_t>(size)
                     : device::OfSize<device::f16, device::f16>(size);
  return fp8_cache ? device::OfSize<device::bf16, uint8_t>(size)
                   : device::OfSize<device::bf16, device::bf16>(size);
}

const void* DecodeMergeKernel() {
  return reinterpret_cast<const void*>(device::Merge);
}

}  // namespace sednn::gpu
