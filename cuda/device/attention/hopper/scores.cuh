// What happens to a warp's scores between the two products, in both directions.
// The problem also has:
//
//   kModifiesScores   whether `Score` or a staged bias does more than multiply
//                     by a positive scale; if not, that joins the exponential
//   kReadsByPlace     whether `Score` reads a tensor at the score's own place
//   kDraws            whether there is dropout
//   kKeepThreshold    for philox16, else -1; Seed() and Offset() give its state
//   kDropoutFactor    what a drawn mask's results are multiplied by at the end
#pragma once

#include "cuda/device/attention/hopper/masks.cuh"
#include "cuda/device/formulas.cuh"

namespace sednn::gpu::device::attention {

// A warp's 16 rows of one block.
template <class P>
struct Strip {
  static constexpr int kSums = P::kColumns / 2;

  // Calls a function of the problem at the place of the lane's sum i.
  template <class Function>
  DEVICE auto At(int i, Function function) const {
    const int row = first_row + LaneRow() + 8 * HalfOf(i);
    const int column = first_column + LaneColumn() + ColumnOf(i);
    int query = P::kOwnsKeys ? column : row, key = P::kOwnsKeys ? row : column;
    if (P::kReadsByPlace) {
      query = min(query, int(p.queries()) - 1);
      key = min(key, int(p.keys()) - 1);
    }
    return function(batch, head, query, key);
  }

  const P& p;
  int batch, head;
  int first_row, first_column;
};

#define AT_SUM(strip, i, method, ...)                                     \
  (strip).At(i, [&](int b, int h, int query, int key) {                   \
    return (strip).p.method(b, h, query, key __VA_OPT__(, ) __VA_ARGS__); \
  })

// A bit for each score of a strip. Each lane finds a few words, of two runs of
// 16 keys each, and then fetches the bits of its own sums from the others.
template <class P>
class StripBits {
 public:
  // `test(query, key)` gets places within the tensors.
  template <class Test>
  DEVICE void Evaluate(const Strip<P>& strip, Test test) {
    UNROLL
    for (int n = 0; n < kOwnWords; ++n) {
      own_[n] = 0;
#pragma unroll(P::kMasked && !P::kListsBlocks ? 8 : 2)
      for (int i = 0; i < 32; ++i) {
        const auto [query, key] = RunAt(strip, n, i / 16);
        const bool set = test(min(query, int(strip.p.queries()) - 1),
                              min(key + i % 16, int(strip.p.keys()) - 1));
        own_[n] |= u32{set} << BitOfKey(i);
      }
    }
  }

  // What the masks leave visible.
  DEVICE void FindVisible(const Strip<P>& strip) {
    const P& p = strip.p;
    const int b = strip.batch, h = strip.head;
    if constexpr (P::kStoresBits) {
      const MaskPlane<P> plane(p, b, h);
      UNROLL
      for (int n = 0; n < kOwnWords; ++n) {
        const auto [query, key] = RunAt(strip, n, 0);
        own_[n] = plane.Word(query, key / 32);
        if (P::kOwnsKeys) {
          const int shift = BitOfKey(key % 32);
          own_[n] = (own_[n] >> shift & 0x0F0F0F0F) |
                    (plane.Word(query + 1, key / 32) >> shift & 0x0F0F0F0F)
                        << 4;
        }
      }
    } else {
      Evaluate(strip, [&](int query, int key) {
        return p.InBlock(b, h, query / kMaskBlock, key / kMaskBlock) &&
               p.Visible(b, h, query, key);
      });
    }
  }

  // What dropout keeps.
  DEVICE void Draw(const Strip<P>& strip) {
    const P& p = strip.p;
    if constexpr (P::kKeepThreshold < 0) {
      Evaluate(strip, [&](int query, int key) {
        return p.Kept(strip.batch, strip.head, query, key) != 0;
      });
    } else {
      const u64 seed = p.Seed(), offset = p.Offset();
      const u32 calls = DivideUp(p.keys(), 16);
      const u64 first =
          (u64(strip.batch) * P::kHeads + strip.head) * p.queries() * calls;
      UNROLL
      for (int n = 0; n < kOwnWords; ++n) {
        own_[n] = 0;
        UNROLL
        for (int run = 0; run < 2; ++run) {
          const auto [query, key] = RunAt(strip, n, run);
          AppendKept(own_[n], Philox<7>(seed, offset,
                                        first + u64(u32(query)) * calls +
                                            u32(key) / 16));
        }
      }
      Pin(own_);
    }
  }

  // All lanes call it together.
  DEVICE void Share() {
    UNROLL
    for (int n = 0; n < kWords; ++n) {
      if constexpr (P::kOwnsKeys) {
        words_[n] =
            __shfl_sync(kWholeWarp, own_[n / 8], n % 8 * 4 + Lane() % 4) >>
            BitOfKey(LaneRow());
      } else {
        words_[n] = __shfl_sync(kWholeWarp, own_[n / 4], n % 4, 4) >>
                    BitOfKey(LaneColumn());
      }
    }
  }

  // After `Share`: the bit of sum i.
  DEVICE bool operator[](int i) const {
    if (P::kOwnsKeys)
      return words_[i / 4] >> BitOfKey(16 * (i % 2) + 8 * HalfOf(i)) & 1;
    return words_[i / 16 * 2 + HalfOf(i)] >> BitOfKey(ColumnOf(i % 16)) & 1;
  }

  // If rows are queries: the bits of sums i and i + 1, each spread over 16.
  DEVICE u32 PairMask(int i) const {
    const u32 word = words_[i / 16 * 2 + HalfOf(i)];
    return PermuteBytes(word << (7 - BitOfKey(ColumnOf(i % 16))), 0, 0x9988);
  }

 private:
  static constexpr int kWords = P::kColumns / (P::kOwnsKeys ? 8 : 16);
  static constexpr int kOwnWords = (P::kColumns + 63) / 64;

  struct Place {
    int query, key;
  };

  // Where a run of the lane's word n starts. The word has 32 keys of a query,
  // or if rows are keys, the warp's 16 keys of two queries.
  DEVICE static Place RunAt(const Strip<P>& strip, int n, int run) {
    if (P::kOwnsKeys)
      return {strip.first_column + 64 * n + 2 * Lane() + run, strip.first_row};
    return {strip.first_row + LaneRow() + Lane() % 2 * 8,
            strip.first_column + 64 * n + Lane() / 2 % 2 * 32 + 16 * run};
  }

  // Shifts in a bit for each of the call's numbers that is below the threshold.
  // They share their low byte, which therefore only moves the threshold of the
  // high ones. One sum compares the low seven bits of four such bytes.
  DEVICE static void AppendKept(u32& bits, const RandomWords& x) {
    constexpr u32 kBytes = 0x01010101;
    constexpr bool kHigh = P::kKeepThreshold >= 0x8000;
    constexpr u32 kGap = (kHigh ? 0x100 : 0x80) - P::kKeepThreshold / 256;
    const bool rounds_up =
        (x[0] ^ x[1] ^ x[2] ^ x[3]) < u32{P::kKeepThreshold % 256} << 24;
    const u32 gaps = rounds_up ? (kGap - 1) * kBytes : kGap * kBytes;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const u32 sum = (x[i] & 0x7F * kBytes) + gaps;
      bits = bits / 2 + (~(kHigh ? sum & x[i] : sum | x[i]) & 0x80 * kBytes);
    }
  }

  u32 own_[kOwnWords];
  u32 words_[kWords];
};

// Turns fragment s of the products into scores. `bias` is the staged block.
template <class P>
DEVICE void ModifyFragment(const Strip<P>& strip, int warp, u32 bias, int s,
                           f32* x) {
  u32 pairs[4] = {};
  if constexpr (P::kBiasSlots > 0 && P::kOwnsKeys) {
    const u32 rows =
        bias + warp / 4 * P::kColumns * kPanelRowBytes + s * kWarpPanelBytes;
    u32 turned[4];
    LoadMatrices<true>(turned, FragmentAddress(rows, warp % 4));
    pairs[0] = turned[0], pairs[1] = turned[2], pairs[2] = turned[1],
    pairs[3] = turned[3];
  } else if constexpr (P::kBiasSlots > 0) {
    const u32 rows =
        bias + s / 4 * kTileRows<P> * kPanelRowBytes + warp * kWarpPanelBytes;
    LoadMatrices<false>(pairs, FragmentAddress(rows, s % 4));
  }
  UNROLL
  for (int i = 0; i < 8; ++i) {
    x[i] = AT_SUM(strip, 8 * s + i, Score, x[i]);
    if (P::kBiasSlots > 0)
      x[i] += Unpair<typename P::Element>(pairs[i / 2], i % 2);
  }
}

// Takes the next block of a staged bias from its ring.
template <class P, class BiasRing, int N>
DEVICE void Modify(const Strip<P>& strip, int warp, BiasRing& bias,
                   f32 (&scores)[N]) {
  if constexpr (P::kModifiesScores) {
    // Or the assembler computes ahead of the products, and spills.
    SchedulingFence();
    const BiasRing at = bias.Next();
    if (P::kBiasSlots > 0) at.AwaitFull();
    UNROLL
    for (int s = 0; s < N / 8; ++s)
      ModifyFragment(strip, warp, at.address(), s, scores + 8 * s);
    if (P::kBiasSlots > 0) at.ReleaseAsThread();
  }
}

DEVICE void HideUnless(bool visible, f32& score) {
  score = visible ? score : MinusInfinity();
  Pin(score);
}

// Sets to -inf what the lengths, the band and the masks hide. Most strips need
// none of it. Only a backward must also hide the rows past the end.
template <class P, int N>
DEVICE void Hide(const Strip<P>& strip, const Sample& s, bool masked,
                 const StripBits<P>& visible, f32 (&scores)[N]) {
  const Band<P> band(s);
  const int last_row = strip.first_row + kWarpRows - 1;
  const int start = strip.first_column + LaneColumn();
  const int row = strip.first_row + LaneRow();
  if (band.LastSeenBy(strip.first_row) < strip.first_column + P::kColumns - 1 ||
      (P::kBackward && last_row >= band.rows)) {
    int last[2];
    UNROLL
    for (int r = 0; r < 2; ++r) {
      last[r] = P::kBackward && row + 8 * r >= band.rows
                    ? -1
                    : band.LastSeenBy(row + 8 * r) - start;
    }
    UNROLL
    for (int i = 0; i < N; ++i)
      HideUnless(ColumnOf(i) <= last[HalfOf(i)], scores[i]);
  }
  if (Band<P>::kHasLow && last_row + band.low > strip.first_column) {
    const int first = row + band.low - start;
    UNROLL
    for (int i = 0; i < N; ++i)
      HideUnless(ColumnOf(i) - 8 * HalfOf(i) >= first, scores[i]);
  }
  if constexpr (P::kMasked) {
    if (!masked) return;
    StripBits<P> bits = visible;
    bits.Share();
    UNROLL
    for (int i = 0; i < N; ++i) HideUnless(bits[i], scores[i]);
  }
}

}  // namespace sednn::gpu::device::attention
