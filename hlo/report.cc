#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hlo/pass.h"

namespace sednn::hlo {
namespace {

using Counts = std::map<std::string, int>;

std::string_view Plural(int64_t count) { return count == 1 ? "" : "s"; }

// As "3 conv, 1 matmul".
std::string Listed(const Counts& counts) {
  return absl::StrJoin(counts, ", ", [](std::string* text, const auto& count) {
    absl::StrAppend(text, count.second, " ", count.first);
  });
}

// The ops that decide a program's speed.
Counts MainOpsOf(const std::vector<PieceReport>& pieces) {
  Counts counts;
  for (const PieceReport& piece : pieces) {
    for (const std::string& op : piece.ops) {
      if (op == "matmul" || op == "conv" || op.starts_with("conv_") ||
          op.starts_with("attention") || op.ends_with("_norm") ||
          op.ends_with("_norm_backward")) {
        ++counts[op];
      }
    }
  }
  return counts;
}

}  // namespace

std::string PassResult::Explain(bool plans) const {
  std::string text;
  for (const RegionReport& region : regions) {
    absl::StrAppendFormat(
        &text, "%s %d instruction%s of %s", region.executable ? "Took" : "Left",
        region.instructions, Plural(region.instructions), region.computation);
    if (!region.executable) {
      absl::StrAppend(&text, ": ", region.why_left, ".\n");
      continue;
    }
    const std::vector<PieceReport> pieces = region.executable->pieces();
    const Counts ops = MainOpsOf(pieces);
    absl::StrAppend(&text, " as ", pieces.size(), " step",
                    Plural(pieces.size()), ops.empty() ? "" : ", with ",
                    Listed(ops), ".\n");
    if (!plans) continue;
    for (const std::string_view line :
         absl::StrSplit(FormatPieces(pieces, false), '\n', absl::SkipEmpty())) {
      absl::StrAppend(&text, "    ", line, "\n");
    }
  }
  if (regions.empty())
    text = "Found no convolution, product or attention to take.\n";
  std::map<std::string, Counts> by_reason;
  for (const LeftInstruction& x : left) ++by_reason[x.reason][x.opcode];
  for (const auto& [reason, opcodes] : by_reason)
    absl::StrAppend(&text, "Left ", Listed(opcodes), ": ", reason, ".\n");
  return text;
}

}  // namespace sednn::hlo
