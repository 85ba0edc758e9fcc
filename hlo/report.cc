#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "hlo/pass.h"

namespace sednn::hlo {
namespace {

// As "3 conv, 1 matmul".
std::string AnchorsIn(const Executable& executable) {
  std::map<std::string, int> counts;
  for (const PieceReport& piece : executable.pieces()) {
    for (const std::string& op : piece.ops) {
      if (op == "matmul" || op.starts_with("attention") ||
          (op.starts_with("conv") && op != "convert")) {
        ++counts[op];
      }
    }
  }
  std::string text;
  for (const auto& [op, count] : counts)
    absl::StrAppend(&text, text.empty() ? ", with " : ", ", count, " ", op);
  return text;
}

}  // namespace

std::string PassResult::Explain(bool plans) const {
  std::string text;
  for (const RegionReport& region : regions) {
    absl::StrAppendFormat(&text, "%s %d instructions of %s",
                          region.executable ? "Took" : "Left",
                          region.instructions, region.computation);
    if (!region.executable) {
      absl::StrAppend(&text, ": ", region.why_left, ".\n");
      continue;
    }
    absl::StrAppendFormat(&text, " as %d steps%s.\n",
                          region.executable->pieces().size(),
                          AnchorsIn(*region.executable));
    if (!plans) continue;
    for (const std::string_view line :
         absl::StrSplit(FormatPieces(region.executable->pieces(), false), '\n',
                        absl::SkipEmpty())) {
      absl::StrAppend(&text, "    ", line, "\n");
    }
  }
  if (regions.empty())
    text = "Found no convolution, product or attention to take.\n";
  for (const auto& [opcode, reason, names] : left) {
    absl::StrAppendFormat(&text, "Left %d %s (%s%s): %s.\n", names.size(),
                          opcode, names[0], names.size() > 1 ? ", ..." : "",
                          reason);
  }
  return text;
}

}  // namespace sednn::hlo
