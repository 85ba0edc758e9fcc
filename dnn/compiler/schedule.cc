#include "dnn/compiler/schedule.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>

#include "dnn/compiler/program/arena.h"
#include "dnn/compiler/program/branches.h"
#include "dnn/compiler/program/report.h"
#include "dnn/graph/strides.h"
#include "support/cancellation.h"

namespace sednn {
namespace {

// A scalar or a generator's state keeps its place. The step that writes it then
// waits for no earlier reader, and can run beside long steps.
constexpr int64_t kNeverReusedBytes = 16;

bool AtBind(const Layout& layout, const Match& match) {
  return layout.at_bind[match.region.back()];
}

// Where the values and the scratch memory of a cover's steps lie.
class MemoryPlan {
 public:
  MemoryPlan(const Layout& layout, const std::vector<const Match*>& cover)
      : layout_(layout), homes_(layout.placements.size()) {
    for (const auto& [base, port] : layout.ports) homes_[base].port = port;
    for (const Match* match : cover) {
      for (const ValueId id : match->inputs) {
        // A value that every run reads must outlive `Bind`, so that reader
        // counts.
        const Match*& last = homes_[layout.placements[id].base].last_reader;
        if (last == nullptr || AtBind(layout, *last) || !AtBind(layout, *match))
          last = match;
      }
    }
    const Offer* previous = nullptr;
    for (const Match* match : cover) {
      // Steps that may share a launch must not reuse each other's memory.
      if (match->offer != previous || !match->offer->piece.batched)
        ReleaseEnded();
      Add(*match);
      previous = match->offer;
    }
    ReleaseEnded();
    for (Arena* arena : {&workspace, &bind_workspace, &folded}) arena->Pack();
  }

  Location Locate(ValueId id) const {
    const Placement& place = layout_.placements[id];
    const Home& home = homes_[place.base];
    const int64_t offset =
        place.offset * ByteWidth(layout_.graph.type(id).dtype);
    if (home.arena == nullptr) return {Location::kPort, home.port, offset};
    const auto [port, start] = home.arena->PlaceOf(home.block);
    if (port != kNone) return {Location::kPort, port, start + offset};
    return {home.arena == &folded ? Location::kFolded : Location::kWorkspace, 0,
            start + offset};
  }

  int64_t ScratchOffset(int step) const {
    const Home& home = scratch_[step];
    return home.arena == nullptr ? 0 : home.arena->PlaceOf(home.block).offset;
  }

  Arena workspace;
  Arena bind_workspace;
  Arena folded;

 private:
  // A port, or a block of an arena.
  struct Home {
    int port = kNone;
    Arena::BlockId block = kNone;
    Arena* arena = nullptr;
    const Match* last_reader = nullptr;
  };

  // What the step's other outputs and its views are computed from. An engine
  // may read an element of these after it has written that of `output`.
  std::vector<ValueId> NeededBeside(const Match& match, ValueId output) const {
    std::vector<ValueId> needed = match.outputs;
    std::erase(needed, output);
    for (const NodeId id : std::views::reverse(match.region)) {
      const Node& node = layout_.graph.nodes()[id];
      if (node.op.kind() == OpKind::kView ||
          std::ranges::count(needed, node.results[0]) > 0)
        std::ranges::copy(node.operands, std::back_inserter(needed));
    }
    return needed;
  }

  // An input that ends with the step, and that `output` may replace element by
  // element.
  Home* Replaced(const Match& match, ValueId output, const Arena& arena) {
    const Graph& graph = layout_.graph;
    const auto is_pointwise_or_view = [&](NodeId id) {
      const OpKind kind = graph.nodes()[id].op.kind();
      return kind == OpKind::kPointwise || kind == OpKind::kView;
    };
    if (!std::ranges::all_of(match.region, is_pointwise_or_view))
      return nullptr;
    const std::vector<ValueId> needed = NeededBeside(match, output);
    const auto base_of = [&](ValueId id) {
      return layout_.placements[id].base;
    };
    for (const ValueId id : match.inputs) {
      Home& home = homes_[base_of(id)];
      if (home.last_reader == &match && home.arena == &arena &&
          std::ranges::count(match.inputs, base_of(id), base_of) == 1 &&
          std::ranges::count(needed, base_of(id), base_of) == 0 &&
          FormOf(id) == FormOf(output) &&
          SpanOf(base_of(id)) == SpanOf(output) &&
          !IsPacked(graph.type(id).dtype)) {
        return &home;
      }
    }
    return nullptr;
  }

  std::tuple<int, const Dims&, const Dims&> FormOf(ValueId id) const {
    const TensorType& type = layout_.graph.type(id);
    return {BitWidth(type.dtype), type.dims, layout_.placements[id].strides};
  }

  int64_t SpanOf(ValueId id) const {
    return SpanBytes(layout_.graph.type(id), layout_.placements[id].strides);
  }

  // Whether an output's buffer can serve as workspace until it is written. One
  // with gaps between its rows cannot, since they may hold the caller's data.
  bool MayLend(int port) const {
    const Graph& graph = layout_.graph;
    const Port& output = graph.outputs()[port - graph.inputs().size()];
    return output.aliases == kNone && output.bytes() == output.type.bytes() &&
           layout_.port_alignment >= kFullAlignment;
  }

  Arena::BlockId BlockFor(const Match& match, ValueId output, Arena& arena) {
    Home* const old = Replaced(match, output, arena);
    if (old == nullptr) return arena.Take(SpanOf(output));
    old->last_reader = nullptr;  // So that the block is not released.
    return old->block;
  }

  void Add(const Match& match) {
    const bool at_bind = AtBind(layout_, match);
    Arena& arena = at_bind ? bind_workspace : workspace;
    for (const ValueId id : match.outputs) {
      Home& home = homes_[id];
      if (home.port != kNone) {
        if (MayLend(home.port))
          arena.MoveToPort(BlockFor(match, id, arena), home.port);
      } else if (at_bind && !AtBind(layout_, *home.last_reader)) {
        home.arena = &folded;
        home.block = folded.Take(SpanOf(id));
      } else {
        home.arena = &arena;
        home.block = BlockFor(match, id, arena);
      }
    }
    Home& scratch = scratch_.emplace_back();
    if (const int64_t bytes = match.offer->candidates[0].step->workspace_size())
      scratch = {.block = arena.TakeScratch(bytes), .arena = &arena};
    for (const ValueId id : match.inputs) {
      const Home& home = homes_[layout_.placements[id].base];
      if (home.last_reader == &match && home.arena == &arena &&
          SpanOf(layout_.placements[id].base) > kNeverReusedBytes)
        ended_.push_back(home);
    }
  }

  void ReleaseEnded() {
    for (const Home& home : ended_) home.arena->Release(home.block);
    ended_.clear();
  }

  const Layout& layout_;
  std::vector<Home> homes_;    // By base.
  std::vector<Home> scratch_;  // By step.
  std::vector<Home> ended_;    // Read for the last time, and not yet released.
};

class Scheduler {
 public:
  Scheduler(const Layout& layout, const Matches& matches,
            const MemoryPlan& memory)
      : layout_(layout),
        matches_(matches),
        memory_(memory),
        writers_(layout.placements.size(), kNone) {}

  Instruction Add(const Match& match, int position) {
    Instruction instruction{Built(*match.offer),
                            NameOf(layout_.graph, match.region),
                            AtBind(layout_, match)};
    instruction.workspace_offset = memory_.ScratchOffset(position);
    instruction.operands.reserve(match.inputs.size() + match.outputs.size());
    for (const ValueId id : match.inputs) {
      instruction.operands.push_back(memory_.Locate(id));
      const int writer = writers_[layout_.placements[id].base];
      if (writer != kNone) instruction.reads.push_back(writer);
    }
    for (const ValueId id : match.outputs) {
      instruction.operands.push_back(memory_.Locate(id));
      writers_[id] = position;
    }
    instruction.declined = DeclinesOf(match);
    return instruction;
  }

 private:
  std::shared_ptr<const BuiltPiece> Built(const Offer& offer) {
    std::shared_ptr<const BuiltPiece>& built = built_[&offer];
    if (built == nullptr) {
      const Candidate& best = offer.candidates[0];
      built = std::make_shared<BuiltPiece>(BuiltPiece{
          offer.piece, best.plan, best.step, best.measured, best.checked});
    }
    return built;
  }

  std::vector<Declined> DeclinesOf(const Match& match) const {
    std::vector<Declined> declined = match.offer->declined;
    const auto unfused = matches_.unfused.find(match.region.front());
    if (unfused == matches_.unfused.end()) return declined;
    // An engine that declines the piece itself needs no second line.
    for (const Declined& longer : unfused->second) {
      if (std::ranges::count(declined, longer.engine, &Declined::engine) == 0) {
        declined.push_back(longer);
      }
    }
    return declined;
  }

  const Layout& layout_;
  const Matches& matches_;
  const MemoryPlan& memory_;
  std::vector<int> writers_;  // By base.
  std::map<const Offer*, std::shared_ptr<const BuiltPiece>> built_;
};

}  // namespace

void Schedule(const Layout& layout, const Matches& matches,
              const std::vector<const Match*>& cover, Program& program) {
  const MemoryPlan memory(layout, cover);
  Scheduler scheduler(layout, matches, memory);
  program.instructions.reserve(cover.size());
  for (int i = 0; i < std::ssize(cover); ++i) {
    if (!CheckCancelled().ok()) return;
    program.instructions.push_back(scheduler.Add(*cover[i], i));
  }
  program.workspace_size = memory.workspace.size();
  program.bind_workspace_size = memory.bind_workspace.size();
  program.folded_size = memory.folded.size();
  FindBranches(program);
}

}  // namespace sednn
