#include "dnn/compiler/program/report.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace sednn {
namespace {

using Row = std::array<std::string, 7>;

std::string ShortOps(const std::vector<std::string>& ops) {
  constexpr size_t kShown = 5;
  if (ops.size() <= kShown) return absl::StrJoin(ops, "+");
  return absl::StrCat(absl::StrJoin(ops.begin(), ops.begin() + kShown - 1, "+"),
                      "+", ops.size() - kShown + 1, " more");
}

Row RowOf(const PieceReport& piece) {
  Row row = {
      piece.name, ShortOps(piece.ops),          piece.plan.engine,    "-",
      "-",        piece.checked ? "yes" : "no", piece.plan.ToString()};
  if (piece.microseconds) {
    row[3] = absl::StrFormat("%.1f", *piece.microseconds);
    row[4] = absl::StrFormat(
        "%.0f%%", 100 * piece.roofline_microseconds / *piece.microseconds);
  }
  return row;
}

std::string EscapeForDot(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

}  // namespace

std::string NameOf(const Graph& graph, const std::vector<NodeId>& nodes) {
  constexpr int kMaxDistance = 16;
  const auto result_of = [&](NodeId id) {
    return &graph.value(graph.nodes()[id].results[0]);
  };
  for (const NodeId id : std::views::reverse(nodes)) {
    if (!result_of(id)->name.empty()) return result_of(id)->name;
  }
  const ValueInfo* value = result_of(nodes.back());
  for (int i = 0;
       i < kMaxDistance && value->name.empty() && !value->users.empty(); ++i)
    value = result_of(value->users[0]);
  return value->name;
}

std::string Reasons(const std::vector<Declined>& declined) {
  std::string text;
  for (const auto& [engine, reason] : declined)
    absl::StrAppend(&text, "; ", engine, ": ", reason);
  return text;
}

std::string FormatPieces(const std::vector<PieceReport>& pieces, bool reasons) {
  const Row header = {"piece", "ops",     "engine", "us",
                      "roof",  "checked", "plan"};
  std::array<int, header.size()> widths = {};
  const auto measure = [&](const Row& row) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  };
  const auto line = [&](const Row& row) {
    return absl::StrFormat("%-*s  %-*s  %-*s  %*s  %*s  %-*s  %s\n", widths[0],
                           row[0], widths[1], row[1], widths[2], row[2],
                           widths[3], row[3], widths[4], row[4], widths[5],
                           row[5], row[6]);
  };
  measure(header);
  for (const PieceReport& piece : pieces) {
    if (!piece.at_bind) measure(RowOf(piece));
  }

  std::string text = line(header);
  for (const PieceReport& piece : pieces) {
    if (piece.at_bind) continue;
    text += line(RowOf(piece));
    if (!reasons) continue;
    if (piece.followers > 0)
      absl::StrAppend(&text, "    in one launch with the next ",
                      piece.followers, "\n");
    if (piece.plan.fallback) {
      absl::StrAppend(&text, "    a fallback, with ", piece.workspace_size,
                      " bytes of workspace\n");
    }
    for (const auto& [engine, reason] : piece.declined) {
      absl::StrAppend(&text, "    not ", engine, ": ", reason, "\n");
    }
  }
  if (const auto folded =
          std::ranges::count_if(pieces, &PieceReport::at_bind)) {
    absl::StrAppend(&text, folded, " more run once, on the weights alone.\n");
  }
  return text;
}

std::string ToDot(const std::vector<PieceReport>& pieces) {
  std::string text = "digraph sednn {\n  node [shape=box];\n";
  for (size_t i = 0; i < pieces.size(); ++i) {
    const PieceReport& piece = pieces[i];
    absl::StrAppendFormat(&text, "  p%d [label=\"%s\\n%s\\n%s\"%s];\n", i,
                          EscapeForDot(piece.name), ShortOps(piece.ops),
                          EscapeForDot(piece.plan.engine),
                          piece.at_bind ? ", style=dashed" : "");
    for (const int source : piece.reads) {
      absl::StrAppendFormat(&text, "  p%d -> p%d;\n", source, i);
    }
  }
  return text + "}\n";
}

}  // namespace sednn
