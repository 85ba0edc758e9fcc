// The inside of an executable.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dnn/compiler/outline.h"
#include "dnn/compiler/target.h"

namespace sednn {

// Workspaces and what lies in them are aligned to this.
inline constexpr int64_t kWorkspaceAlignment = 256;

struct Location {
  enum Space : uint8_t {
    kPort,       // In one of the caller's operands.
    kWorkspace,  // In the workspace of the run, or of `Bind`.
    kFolded,     // Among the results that `Bind` keeps.
  };

  Space space = kPort;
  int port = 0;
  int64_t offset = 0;  // Bytes.
};

// A piece with its chosen plan, built. Equal pieces share one.
struct BuiltPiece {
  Piece piece;
  Plan plan;
  std::shared_ptr<const Step> step;
  std::optional<double> measured;  // Microseconds.
  bool checked = false;
};

struct Instruction {
  std::shared_ptr<const BuiltPiece> built;
  std::string name;
  bool at_bind = false;
  std::vector<Location> operands;  // By port of the piece.
  int64_t workspace_offset = 0;    // Of the step's own scratch memory.
  std::vector<int> reads;          // The instructions whose results it uses.
  std::vector<Declined> declined;
};

// Consecutive instructions that share a launch. Several have a batched piece.
struct Launch {
  int first;
  int count = 1;
};

struct Program {
  Graph graph;
  std::vector<Port> ports;
  Dims port_bytes;  // Kept, since every launch needs them.
  DeviceDescription device;
  StreamExecutor* executor = nullptr;
  std::string target_key;
  // Without what belongs to one call: the cache, the allocator and the
  // callback.
  CompileOptions options;

  std::vector<Instruction> instructions;
  // The launches of a run, and for each the earlier ones that it waits for in a
  // recording. See branches.h.
  std::vector<Launch> run;
  std::vector<std::vector<int>> after;
  std::vector<std::string> notes;
  std::string why_recompiled;
  int64_t workspace_size = 0;
  int64_t bind_workspace_size = 0;
  int64_t folded_size = 0;

  // Only of a graph with sizes.
  Outline outline;
  bool follows_precedent = false;

  int candidates_timed = 0;
  int cache_hits = 0;
};

// A program for `graph` on `target`, with no instructions yet.
Program StartProgram(const Target& target, const Graph& graph,
                     CompileOptions options);

// A finalized command buffer that holds only `work`.
absl::StatusOr<std::unique_ptr<CommandBuffer>> RecordAlone(
    StreamExecutor& executor, StreamWork work);

}  // namespace sednn
