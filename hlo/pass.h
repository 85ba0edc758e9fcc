// The pass that makes an XLA program run on sednn. docs/plugin.md shows a
// client, and docs/jax.md gives the rules.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/dnn_support.h"

namespace sednn::hlo {

// The calls that the pass writes go through XLA's typed FFI. The attribute
// `executable` holds what `DnnSupport::Load` takes, in base64. The arguments
// are its inputs, and the results its outputs and then its workspace.
inline constexpr std::string_view kCallTarget = "sednn";

struct PassOptions {
  // A region turns `allow_tf32` off if an instruction in it asks for full f32.
  CompileOptions compile;
  // Takes all that can be translated, even where XLA would be faster.
  bool take_all = false;
};

struct RegionReport {
  std::string computation;
  int instructions = 0;
  Graph graph;
  std::string why_left;                  // Empty if it was taken.
  std::optional<Executable> executable;  // If it was taken.
};

// An instruction that no region could hold.
struct LeftInstruction {
  std::string name;
  std::string opcode;
  std::string reason;
};

struct PassResult {
  // What was taken and left, and why. With `plans`, who runs each piece.
  std::string Explain(bool plans = false) const;

  std::optional<std::string> module;  // Unset if nothing was taken.
  std::vector<RegionReport> regions;
  std::vector<LeftInstruction> left;
};

// Takes a serialized HloModuleProto that is partitioned, but not yet fused,
// laid out or scheduled. Whatever sednn cannot translate or compile stays as it
// is, so the only errors are a module that is malformed or scheduled, and
// cancellation. Thread-safe.
absl::StatusOr<PassResult> RunPass(const dnn::DnnSupport& dnn,
                                   std::string_view module,
                                   const PassOptions& options = {});

}  // namespace sednn::hlo
