#include "dnn/graph/subgraph.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/graph/graph.h"

namespace sednn {
namespace {

// A value gets a name if it is used twice, or lies this deep in a call.
constexpr int kMaxNesting = 16;

class Printer {
 public:
  explicit Printer(const Graph& graph) : graph_(graph) {}

  std::string Run() && {
    std::string result = Expression(graph_.outputs()[0].value, 0);
    parts_.push_back(std::move(result));
    return absl::StrCat("{", absl::StrJoin(parts_, ", "), "}");
  }

 private:
  std::string Expression(ValueId id, int depth) {
    const Node* node = graph_.producer(id);
    if (node == nullptr) return graph_.value(id).name;
    if (node->op.kind() == OpKind::kConstant)
      return ToString(node->op.attributes()[0].value);
    if (names_.contains(id)) return names_.at(id);
    const bool named = depth == kMaxNesting || Uses(id) > 1;
    std::vector<std::string> arguments;
    arguments.reserve(node->operands.size());
    for (const ValueId operand : node->operands) {
      arguments.push_back(Expression(operand, named ? 1 : depth + 1));
    }
    for (const auto& [name, value] : node->op.attributes()) {
      arguments.push_back(absl::StrCat(name, "=", ToString(value)));
    }
    std::string call =
        absl::StrCat(node->op.name(), "(", absl::StrJoin(arguments, ", "), ")");
    if (!named) return call;
    const std::string& name = names_[id] = absl::StrCat("v", parts_.size());
    parts_.push_back(absl::StrCat(name, " = ", call));
    return name;
  }

  int64_t Uses(ValueId id) const {
    int64_t uses = 0;
    for (const NodeId user : graph_.value(id).users) {
      uses += std::ranges::count(graph_.nodes()[user].operands, id);
    }
    return uses;
  }

  const Graph& graph_;
  std::map<ValueId, std::string> names_;
  std::vector<std::string> parts_;
};

}  // namespace

Subgraph::Subgraph(const Graph& graph)
    : graph_(std::make_shared<Graph>(graph)) {}

std::string Subgraph::ToString() const { return Printer(graph()).Run(); }

}  // namespace sednn
