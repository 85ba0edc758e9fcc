#include "dnn/compiler/batches.h"

#include <algorithm>
#include <map>
#include <set>

namespace sednn {
namespace {

// At the roofline. Beside a longer step, a launch costs little.
constexpr double kLongestBatchedMicroseconds = 25;
// Fewer would not repay the time to compile a second kernel.
constexpr size_t kSmallestBatch = 4;
// Of results in the workspace, which live longer when their steps move up.
constexpr int64_t kMostEarlyBytes = 4 << 20;

class Gatherer {
 public:
  Gatherer(const Layout& layout, const std::vector<const Match*>& cover)
      : layout_(layout),
        cover_(cover),
        waits_(cover.size()),
        followers_(cover.size()) {
    std::map<ValueId, std::vector<int>> needed_for;  // A value to be stored.
    std::map<ValueId, int> writers;
    for (int step = 0; step < std::ssize(cover); ++step) {
      for (const ValueId id : cover[step]->outputs) {
        for (const int reader : needed_for[id]) Order(reader, step);
        writers[id] = step;
      }
      for (const ValueId id : cover[step]->inputs) {
        const ValueId base = layout.placements[id].base;
        if (writers.contains(base)) Order(writers[base], step);
        if (layout.overwriters.contains(base))
          needed_for[layout.overwriters.at(base)].push_back(step);
      }
      if (waits_[step] == 0) NoteReady(step);
    }
  }

  std::vector<Offer*> Run(std::vector<const Match*>& order) && {
    std::set<Offer*> batched;
    std::vector<bool> placed(cover_.size());
    for (int step = 0; step < std::ssize(cover_); ++step) {
      if (placed[step]) continue;
      const std::vector<int> batch = BatchWith(step);
      if (batch.size() > 1) batched.insert(cover_[step]->offer);
      for (const int member : batch) {
        placed[member] = true;
        order.push_back(cover_[member]);
        ready_[cover_[member]->offer].erase(member);
        for (const int follower : followers_[member]) {
          if (--waits_[follower] == 0) NoteReady(follower);
        }
      }
    }
    return {batched.begin(), batched.end()};
  }

 private:
  void Order(int first, int second) {
    followers_[first].push_back(second);
    ++waits_[second];
  }

  void NoteReady(int step) {
    const Match& match = *cover_[step];
    if (!layout_.at_bind[match.region.back()] &&
        match.offer->roofline < kLongestBatchedMicroseconds)
      ready_[match.offer].insert(step);
  }

  // The earliest step that is left, and those that can join it.
  std::vector<int> BatchWith(int step) {
    const Offer* const offer = cover_[step]->offer;
    const int capacity = offer->candidates[0].step->batch_capacity();
    const std::set<int>& ready = ready_[offer];
    if (!ready.contains(step)) return {step};
    std::vector<int> batch;
    int64_t early_bytes = 0;
    for (const int member : ready) {
      for (const ValueId id : cover_[member]->outputs) {
        if (!layout_.ports.contains(id))
          early_bytes += layout_.graph.type(id).bytes();
      }
      if (std::ssize(batch) == capacity || early_bytes > kMostEarlyBytes) break;
      batch.push_back(member);
    }
    return batch.size() < kSmallestBatch ? std::vector{step} : batch;
  }

  const Layout& layout_;
  const std::vector<const Match*>& cover_;
  std::vector<int> waits_;  // By step: for how many that are not yet placed.
  std::vector<std::vector<int>> followers_;
  // The short steps that wait for none, and are not yet placed.
  std::map<const Offer*, std::set<int>> ready_;
};

}  // namespace

std::vector<Offer*> GatherBatches(const Layout& layout,
                                  std::vector<const Match*>& cover) {
  std::vector<const Match*> order;
  std::vector<Offer*> batched = Gatherer(layout, cover).Run(order);
  cover = std::move(order);
  return batched;
}

}  // namespace sednn
