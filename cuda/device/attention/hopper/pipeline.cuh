// The frame of Hopper's attention kernels. In a producer warpgroup, one thread
// finds tiles and another loads their operands into rings. The other warpgroups
// consume them.
//
// Each side has two operands. The first is q or k, and the second do or v. The
// problem also has their `MappedRows`, the slots of each ring, and:
//
//   kSharedBytes, kProducerRegisters, kConsumerRegisters
//   kStagingPanels       for each warp; with 0, it stages in its rows of the
//   tile kQueryInRegisters    whether a forward moves its rows there kPageRows,
//   kBoxRows  of a paged cache: its page size, and the rows of a box
//   PageOfK(sample, n), PageOfV(sample, n), and how many there are: k_pages(),
//   v_pages()
//   kBiasSamples, kBiasHeads     whether a staged bias differs along these
#pragma once

#include "cuda/device/attention/hopper/row_terms.cuh"
#include "cuda/device/attention/hopper/schedule.cuh"
#include "cuda/device/isa/launch.cuh"

namespace sednn::gpu::device::attention {

template <class P>
struct Rings {
  static constexpr int kRows = kTileRows<P>;
  static constexpr int kFirstRowBytes = PanelsOf(P::kHeadSize) * kPanelRowBytes;
  static constexpr int kSecondRowBytes =
      PanelsOf(P::kValueSize) * kPanelRowBytes;
  static constexpr int kScoreBytes = 2 * kRows * P::kColumns;
  static constexpr int kTermBytes = P::kOwnsKeys ? 8 * P::kColumns : 0;
  static constexpr int kBarriersAt = P::kSharedBytes - 512;

  using OwnFirst =
      Ring<P::kOwnFirstSlots, kRows * kFirstRowBytes, 0, kBarriersAt>;
  using OwnSecond =
      OwnFirst::template Then<P::kOwnSecondSlots, kRows * kSecondRowBytes>;
  using First =
      OwnSecond::template Then<P::kFirstSlots, P::kColumns * kFirstRowBytes>;
  using Second =
      First::template Then<P::kSecondSlots, P::kColumns * kSecondRowBytes>;
  using Bias = Second::template Then<P::kBiasSlots, kScoreBytes>;
  // The gradients of the scores, on their way from all warpgroups to dq.
  using Gradients = Bias::template Then<P::kGradientSlots, kScoreBytes>;

  static constexpr int kStagingAt = Gradients::kEnd;
  static constexpr int kStagingBytes = P::kStagingPanels * kWarpPanelBytes;
  static constexpr int kTermsAt =
      kStagingAt + kConsumerWarps<P> * kStagingBytes;
  using Tiles = Ring<4, sizeof(Tile), kTermsAt + P::kFirstSlots * kTermBytes,
                     Gradients::kBarriersEnd>;
  using Wanted = Tiles::template Then<1, 0>;
  static_assert(Wanted::kEnd <= kBarriersAt &&
                Wanted::kBarriersEnd <= P::kSharedBytes);

  DEVICE static void Init() {
    constexpr int kWarps = kConsumerWarps<P>, kThreads = kWarps * kWarp;
    OwnFirst::Init(1, kWarps), OwnSecond::Init(1, kWarps);
    First::Init(1, P::kOwnsKeys ? kThreads : kWarps), Second::Init(1, kWarps);
    Bias::Init(1, kThreads), Gradients::Init(kWarps, kWarps);
    Tiles::Init(1, kThreads + 1), Wanted::Init(1, 1);
    PublishToAsyncReaders();
  }

  // A block of queries brings its row terms along.
  DEVICE static u32 TermsOf(const First& at) {
    return SharedBase() + kTermsAt + at.slot() * kTermBytes;
  }

  DEVICE static const Tile& TileIn(const Tiles& at) {
    return *static_cast<const Tile*>(SharedPointer(at.address()));
  }

  OwnFirst own_first;
  OwnSecond own_second;
  First first;
  Second second;
  Bias bias;
  Gradients gradients;
  Tiles tiles;
};

// One thread runs it, or for a paged cache one for each box of a block.
template <class P>
class Loader : Rings<P> {
 public:
  static constexpr int kThreads = P::kColumns / P::kBoxRows;

  DEVICE explicit Loader(const P& p) : p_(p) {}

  DEVICE void Run() {
    ROLLED
    while (true) {
      const auto at = this->tiles.Next();
      at.AwaitFull();
      const Tile& tile = this->TileIn(at);
      if (tile.blocks == Tile::kNone) return;
      LoadTile(tile);
      if (kThreads > 1) __syncwarp((1ULL << kThreads) - 1);
      if (leads()) at.ReleaseAsThread();
    }
  }

 private:
  using R = Rings<P>;
  // Enough to hide the latency of drawing a tile.
  static constexpr int kStepsOfNotice = 3;

  DEVICE static bool leads() { return kThreads == 1 || Lane() == 0; }

  template <class Ring>
  DEVICE static Ring Claim(Ring& ring, int more_bytes = 0) {
    const Ring at = ring.Next();
    at.AwaitEmpty();
    if (leads()) ArriveExpecting(at.full(), Ring::kBytes + more_bytes);
    return at;
  }

  // The head of an operand, for a query head.
  template <bool PerKey, bool Second>
  DEVICE static int HeadOf(int head) {
    return u32(head) / (!PerKey ? 1 : Second ? P::kValueGroup : P::kKeyGroup);
  }

  template <bool Second, class Ring>
  DEVICE void LoadOwn(Ring& ring, const MappedRows& from, const Tile& tile) {
    constexpr bool kPerKey = P::kOwnsKeys;
    const Ring at = Claim(ring);
    LoadPanels<Second ? P::kValueSize : P::kHeadSize, R::kRows>(
        at.address(), from.map, at.full(), 0,
        PlaceIn<kPerKey, P::kHasLengths, P>(from, SampleOf(p_, tile), tile.head,
                                            tile.first_row));
  }

  DEVICE void LoadOwnRows(const Tile& tile) {
    if (!leads()) return;
    if constexpr (P::kOwnSecondSlots > 0)
      LoadOwn<true>(this->own_second, p_.own_second_map(), tile);
    LoadOwn<false>(this->own_first, p_.own_first_map(), tile);
  }

  template <bool Second, class Ring>
  DEVICE void LoadColumns(const Ring& at, const MappedRows& from,
                          const Tile& tile, int head, int column) {
    constexpr bool kPerKey = !P::kOwnsKeys;
    const Sample s = SampleOf(p_, tile);
    const int part = kThreads == 1 ? 0 : Lane() * P::kBoxRows;
    head = HeadOf<kPerKey, Second>(head);
    BoxPlace place;
    if constexpr (P::kPageRows > 0) {
      const int n = u32(column + part) / P::kPageRows;
      const int length = Clamp(s.keys - n * P::kPageRows, 0, P::kPageRows);
      i64 page = -1;
      if (length > 0)
        page = Second ? p_.PageOfV(s.batch, n) : p_.PageOfK(s.batch, n);
      const bool exists = u64(page) < (Second ? p_.v_pages() : p_.k_pages());
      place = from.RaggedPlace(exists ? page : 0, 0, exists ? length : 0, head,
                               column + part - n * P::kPageRows);
    } else {
      place = PlaceIn<kPerKey, P::kHasLengths, P>(from, s, head, column);
    }
    LoadPanels<Second ? P::kValueSize : P::kHeadSize, P::kColumns>(
        at.address() + part * kPanelRowBytes, from.map, at.full(), 0, place);
  }

  // Whichever side owns the tile, the bias keeps its keys along its panels'
  // rows.
  DEVICE void LoadBias(const Tile& tile, int head, int column) {
    constexpr bool kKeys = P::kOwnsKeys;
    const auto at = Claim(this->bias);
    LoadPanels<kKeys ? R::kRows : P::kColumns, kKeys ? P::kColumns : R::kRows>(
        at.address(), p_.bias_map().map, at.full(),
        kKeys ? tile.first_row : column,
        {kKeys ? column : tile.first_row, 0, P::kBiasHeads ? head : 0,
         P::kBiasSamples ? tile.sample.batch : 0});
  }

  DEVICE void LoadStep(const Tile& tile, int head, int step,
                       bool with_own_rows) {
    const int column = BlockAt(p_, tile, step).index() * P::kColumns;
    const auto at = Claim(this->first, R::kTermBytes);
    LoadColumns<false>(at, p_.first_map(), tile, head, column);
    if constexpr (P::kOwnsKeys) {
      LoadBytes(R::TermsOf(at),
                RowTermsAt(p_, SampleOf(p_, tile), head, column), R::kTermBytes,
                at.full());
    }
    // A lone buffer comes free late, so the first block does not wait for it.
    if (with_own_rows) LoadOwnRows(tile);
    if constexpr (P::kBiasSlots > 0) {
      if (leads()) LoadBias(tile, head, column);
    }
    LoadColumns<true>(Claim(this->second), p_.second_map(), tile, head, column);
  }

  DEVICE void AskForTile() {
    if (P::kDynamic && leads()) Arrive(typename R::Wanted().full());
  }

  DEVICE void LoadTile(const Tile& tile) {
    const int blocks = max(tile.blocks, P::kBackward ? 0 : 1);
    const int steps = blocks * kVisitedHeads<P>;
    if (steps <= kStepsOfNotice) AskForTile();
    if (steps == 0 && P::kStagingPanels == 0) LoadOwnRows(tile);
    int head = tile.head * kVisitedHeads<P>, step = 0;
    ROLLED
    for (int left = steps; left > 0; --left) {
      if (left == kStepsOfNotice + 1) AskForTile();
      LoadStep(tile, head, step, left == steps);
      if (++step == blocks) step = 0, ++head;
    }
  }

  const P& p_;
};

template <class Consumer, class P>
DEVICE void RunPipeline(const P& p) {
  const int warp = Uniform(threadIdx.x / kWarp);
  if (threadIdx.x == 0) Rings<P>::Init();
  __syncthreads();
  AwaitPreviousKernel();
  ReleaseNextKernel();
  if (warp < kConsumerWarps<P>) {
    GrowRegisters<P::kConsumerRegisters>();
    Consumer(p, warp).Run();
  } else {
    ShrinkRegisters<P::kProducerRegisters>();
    if (warp == kConsumerWarps<P>) {
      constexpr int kThreads = Loader<P>::kThreads;
      if (kThreads == 1 ? ElectOne() : Lane() < kThreads) Loader<P>(p).Run();
    } else if (warp == kConsumerWarps<P> + 1 && ElectOne()) {
      ScheduleTiles(p, typename Rings<P>::Tiles(), typename Rings<P>::Wanted());
    }
  }
}

}  // namespace sednn::gpu::device::attention
