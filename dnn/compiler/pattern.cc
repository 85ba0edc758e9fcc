#include "dnn/compiler/pattern.h"

#include <algorithm>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "dnn/ops/pointwise.h"

namespace sednn {
namespace {

using Term = Pattern::Term;

// How many users away from the first statement a later one may end.
constexpr int kMaxReach = 3;

Term ParseTerm(std::string_view& text) {
  Term term = {std::string(text.substr(0, text.find_first_of("(,)")))};
  text.remove_prefix(term.name.size());
  if (!absl::ConsumePrefix(&text, "(")) return term;
  do {
    term.operands.push_back(ParseTerm(text));
  } while (absl::ConsumePrefix(&text, ","));
  CHECK(absl::ConsumePrefix(&text, ")"));
  return term;
}

// A match in the making. A failed attempt spoils it, so try on a copy.
struct Matching {
  bool AtNode(const Term& term, NodeId id) {
    const Node& node = graph->nodes()[id];
    if (PlainName(node.op) != term.name) return false;
    nodes.insert(id);
    if (term.operands.empty()) return true;
    std::vector<ValueId> operands = node.operands;
    const bool open = term.operands.back().name == "...";
    const size_t count = term.operands.size() - open;
    if (open ? operands.size() < count : operands.size() != count) return false;
    const auto attempt = [&] {
      Matching copy = *this;
      for (size_t i = 0; i < count; ++i) {
        if (!copy.AtValue(term.operands[i], operands[i], node)) return false;
      }
      *this = std::move(copy);
      return true;
    };
    if (attempt()) return true;
    std::ranges::reverse(operands);
    return (term.name == "add" || term.name == "mul") && attempt();
  }

  bool AtValue(const Term& term, ValueId id, const Node& user) {
    const auto known = bound.find(term.name);
    if (known != bound.end() && known->second == id) return true;
    if (known == bound.end() && term.name.size() <= 2) {
      if (term.name.size() == 2) bound[term.name] = id;
      return Fits(term.name[0], id, user);
    }
    const NodeId producer = graph->value(id).producer;
    if (producer == kNone) return false;
    const Node& node = graph->nodes()[producer];
    if (node.op.As<ConvertOp>() == nullptr || term.name == "convert") {
      return id == node.results[0] && AtNode(term, producer);
    }
    nodes.insert(producer);
    return AtValue(term, node.operands[0], user);
  }

  bool Fits(char kind, ValueId id, const Node& user) const {
    const TensorType& type = graph->type(id);
    const bool whole = type.dims == graph->type(user.results[0]).dims;
    if (kind == '0') return ConstantValue(*graph, id) == 0;
    if (kind == 's') return type.elements() == 1;
    if (kind == 'c') return !whole && type.elements() > 1;
    return kind == '_' || whole;
  }

  bool AmongUsers(const Term& term, ValueId id, int reach) {
    if (reach == 0) return false;
    return std::ranges::any_of(graph->value(id).users, [&](NodeId user) {
      Matching copy = *this;
      if (nodes.contains(user) || !copy.AtNode(term, user)) {
        return AmongUsers(term, graph->nodes()[user].results[0], reach - 1);
      }
      *this = std::move(copy);
      return true;
    });
  }

  void AddFinalConverts() {
    for (const NodeId id : std::set(nodes)) {
      const ValueInfo& value = graph->value(graph->nodes()[id].results[0]);
      if (!value.is_output && value.users.size() == 1 &&
          graph->nodes()[value.users[0]].op.As<ConvertOp>()) {
        nodes.insert(value.users[0]);
      }
    }
  }

  const Graph* graph;
  std::set<NodeId> nodes;
  std::map<std::string, ValueId> bound;
};

}  // namespace

Pattern::Pattern(std::string_view text) {
  const std::string dense = absl::StrReplaceAll(text, {{" ", ""}});
  const size_t equals = dense.find('=');
  if (equals != std::string::npos) shared_ = dense.substr(0, equals);
  for (std::string_view statement :
       absl::StrSplit(std::string_view(dense).substr(equals + 1), ';')) {
    statements_.push_back(ParseTerm(statement));
    CHECK(statement.empty());
  }
}

std::vector<Region> Pattern::MatchAt(const Graph& graph, NodeId node) const {
  Matching matching = {&graph};
  if (!matching.AtNode(statements_[0], node)) return {};
  const ValueId shared = matching.bound[shared_] =
      graph.nodes()[node].results[0];
  for (const Term& term : absl::MakeConstSpan(statements_).subspan(1)) {
    if (!matching.AmongUsers(term, shared, kMaxReach)) return {};
  }
  std::vector<Region> regions;
  regions.emplace_back(matching.nodes.begin(), matching.nodes.end());
  matching.AddFinalConverts();
  regions.emplace_back(matching.nodes.begin(), matching.nodes.end());
  return regions;
}

bool Pattern::Covers(const Piece& piece) const {
  const size_t size = piece.Work().size();
  for (NodeId id = 0; id < std::ssize(piece.graph.nodes()); ++id) {
    if (std::ranges::count(MatchAt(piece.graph, id), size, &Region::size) > 0)
      return true;
  }
  return false;
}

}  // namespace sednn
