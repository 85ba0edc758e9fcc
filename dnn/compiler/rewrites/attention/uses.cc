#include "dnn/compiler/rewrites/attention/uses.h"

#include <algorithm>
#include <map>
#include <set>

#include "dnn/compiler/rewrites/attention/polynomial.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"

namespace sednn::spelled {
namespace {

constexpr int kMostDepth = 64;

// Moves a gradient on to the last sum or factor that it alone passes through,
// such as the sum over the heads that share a key.
Source Follow(const Graph& graph, Source x) {
  Source last = x;
  while (graph.value(x.id).users.size() == 1 && !graph.value(x.id).is_output) {
    const Node& node = graph.nodes()[graph.value(x.id).users[0]];
    const auto scaling = ScalingOf(graph, node);
    const bool computes = scaling || node.op.name() == "reduce_sum";
    if (!computes && !KeepsValues(graph, node)) break;
    const auto place = x.place.OfResult(graph, node);
    if (!place) break;
    x = {node.results[0], *place, x.factor * (scaling ? scaling->factor : 1)};
    if (computes || node.op.As<ConvertOp>()) last = x;
  }
  return last;
}

class UseReader {
 public:
  UseReader(const Graph& graph, const Scores& scores)
      : graph_(graph), scores_(scores), reader_(graph, scores) {}

  std::optional<Uses> Read() && {
    if (!Visit(scores_.exponentials, 0) || uses_.v.id == kNone || !ScoresDie())
      return std::nullopt;
    if (keep_ && !keep_->empty()) {
      uses_.keep = reader_.SourceOf(*keep_->begin());
      uses_.keep_selects = reader_.Selects(*keep_->begin());
    }
    return std::move(uses_);
  }

 private:
  int64_t keys() const { return scores_.dims.back(); }

  // Whether every use of x, which has an element per score, ends in results.
  bool Visit(const Source& x, int depth) {
    if (visited_.contains(x.id)) return visited_[x.id];
    bool all = !graph_.value(x.id).is_output && depth < kMostDepth;
    for (const NodeId user : graph_.value(x.id).users) {
      if (depth < kMostDepth) all &= VisitUser(x, graph_.nodes()[user], depth);
    }
    return visited_[x.id] = all || TakeBiasGradient(x, x);
  }

  bool VisitUser(const Source& x, const Node& node, int depth) {
    if (node.op.name() == "matmul") return TakeProduct(x, node);
    const bool sums = node.op.name() == "reduce_sum";
    if (!sums && !KeepsValues(graph_, node) && !node.op.As<PointwiseOp>() &&
        !node.op.As<SoftmaxBackwardOp>()) {
      return false;
    }
    const auto place = x.place.OfResult(graph_, node);
    if (!place) return false;
    const Source y = {node.results[0], *place};
    if (Product(place->dims) == scores_.count() && !sums)
      return Visit(y, depth + 1);
    // `ScoresDie` sees to it that a row's sum goes nowhere else.
    return !place->Varies(1, keys()) || TakeBiasGradient(x, Follow(graph_, y));
  }

  bool TakeProduct(const Source& x, const Node& node) {
    const auto sum = ReadWeightedSum(graph_, node, x, keys());
    if (!sum) return false;
    Source result = sum->result;
    const Polynomial read = reader_.Read(x);
    if (const auto factor = AsWeights(read)) {
      result.factor = *factor;
      if (!(sum->over_keys ? TakeV(sum->other, Width(x, node))
                           : TakeDo(sum->other))) {
        return false;
      }
      uses_.results.push_back(sum->over_keys
                                  ? Result{"o", result}
                                  : Result{"dv", Follow(graph_, result)});
      return true;
    }
    const auto factor = AsGradient(read, 0, reader_.Slope() * VariableScale());
    const Source& wanted = sum->over_keys ? scores_.k : scores_.q;
    const auto other =
        TraceAs(graph_, sum->other, graph_.type(wanted.id).dtype, true);
    if (!factor || !other || !AreSame(graph_, *other, wanted) ||
        Width(x, node) != scores_.head_size) {
      return false;
    }
    result.factor = *factor * other->factor;
    uses_.results.push_back(
        {sum->over_keys ? "dq" : "dk", Follow(graph_, result)});
    return true;
  }

  // 0, which matches nothing, if it has no polynomial.
  Polynomial VariableScale() {
    if (!scores_.variable_scale) return 1;
    return reader_.Read(*scores_.variable_scale)
        .Power(scores_.divides ? -1 : 1)
        .value_or(0);
  }

  int64_t Width(const Source& x, const Node& product) const {
    const Dims& dims = graph_.type(product.results[0]).dims;
    return dims.end()[product.operands[0] == x.id ? -1 : -2];
  }

  // `sum` is x, or a sum of it.
  bool TakeBiasGradient(const Source& x, Source sum) {
    for (size_t i = 0; i < scores_.terms.size(); ++i) {
      const ScoreTerm& term = scores_.terms[i];
      if (!term.bias || term.visible || !term.bias->place.Covers(sum.place))
        continue;
      if (const auto factor = AsGradient(reader_.Read(x), i + 1, 1)) {
        sum.factor *= *factor;
        uses_.results.push_back({"dbias", sum, i});
        return true;
      }
    }
    return false;
  }

  // The factor c, if x is c P M.
  std::optional<double> AsWeights(const Polynomial& x) {
    const std::set<Symbol> keep = TensorsIn(x);
    const auto factor = x.RatioTo(reader_.Probabilities() * ProductOf(keep));
    return factor && TakeKeep(keep) ? factor : std::nullopt;
  }

  // The factor c, if x is c `slope` times the gradient of the scores as they
  // are before `first_term`.
  std::optional<double> AsGradient(Polynomial x, size_t first_term,
                                   Polynomial slope) {
    std::set<Symbol> others = TensorsIn(x);
    for (const Symbol symbol : slope.Symbols()) others.erase(symbol);
    std::vector<Symbol> masks;
    for (size_t i = first_term; i < scores_.terms.size(); ++i) {
      const ScoreTerm& term = scores_.terms[i];
      if (term.bias || !term.visible) continue;
      const Symbol flag = reader_.SymbolOf(*term.visible);
      others.erase(flag);
      // P is 0 where -inf hides a score, so the graph need not mask dS again.
      if (i >= scores_.OrderedTerms()) masks.push_back(flag);
      slope = slope * flag;
    }
    const auto dp = std::ranges::find_if(others, [&](Symbol symbol) {
      return ProducerNamed(graph_, reader_.SourceOf(symbol).id, "matmul");
    });
    if (dp == others.end()) return std::nullopt;
    const Source product = reader_.SourceOf(*dp);
    const Polynomial dy = *dp;
    others.erase(dp);
    const std::set<Symbol> keep = keep_.value_or(others);
    Polynomial wanted =
        slope *
        reader_.SoftmaxGradient(dy * ProductOf(keep), reader_.Probabilities());
    bool selects = false;
    for (const Symbol mask : masks) {
      selects |= x.Symbols().contains(mask);
      x = x.Without(mask);
      wanted = wanted.Without(mask);
    }
    const auto factor = x.RatioTo(wanted);
    if (!factor || !TakeKeep(keep) || !TakeGradientProduct(product))
      return std::nullopt;
    uses_.gradient_selects |= selects;
    return factor;
  }

  static std::set<Symbol> TensorsIn(const Polynomial& x) {
    std::set<Symbol> symbols = x.Symbols();
    std::erase_if(symbols, [](Symbol symbol) {
      return symbol.kind != Symbol::kFlag && symbol.kind != Symbol::kTensor;
    });
    return symbols;
  }

  static Polynomial ProductOf(const std::set<Symbol>& symbols) {
    Polynomial product = 1;
    for (const Symbol symbol : symbols) product = product * symbol;
    return product;
  }

  // Each of these learns an operand, or checks it against what is known.

  bool TakeKeep(const std::set<Symbol>& keep) {
    if (!keep_ && keep.size() <= 1) keep_ = keep;
    return keep_ == keep;
  }

  bool TakeGradientProduct(const Source& dp) {
    const auto product = ReadScoreProduct(graph_, dp, keys());
    products_.insert(dp.id);
    return product && Product(dp.place.dims) == scores_.count() &&
           TakeV(product->per_key, product->width) &&
           TakeDo(product->per_query);
  }

  bool TakeV(const Source& x, int64_t width) {
    const auto v = TraceAs(graph_, x, ValueType(x));
    if (v && uses_.v.id == kNone) {
      uses_.v = *v;
      uses_.value_size = width;
    }
    return v && AreSame(graph_, *v, uses_.v) && width == uses_.value_size;
  }

  bool TakeDo(const Source& x) {
    const auto d_o = TraceAs(graph_, x, ValueType(x));
    if (!uses_.d_o) uses_.d_o = d_o;
    return d_o && AreSame(graph_, *d_o, *uses_.d_o);
  }

  DType ValueType(const Source& x) const {
    return graph_.type(uses_.v.id == kNone ? x.id : uses_.v.id).dtype;
  }

  // Whether nothing needs the products once the results are replaced.
  bool ScoresDie() const {
    std::set<ValueId> seen;
    for (const Result& result : uses_.results) seen.insert(result.value.id);
    std::set<ValueId> operands = {uses_.v.id,
                                  uses_.d_o ? uses_.d_o->id : kNone};
    for (const Symbol keep : keep_.value_or(std::set<Symbol>()))
      operands.insert(reader_.SourceOf(keep).id);
    if (scores_.variable_scale) operands.insert(scores_.variable_scale->id);
    for (const ScoreTerm& term : scores_.terms) {
      if (term.bias) operands.insert(term.bias->id);
      if (term.visible) operands.insert(term.visible->id);
    }
    std::vector<ValueId> pending(products_.begin(), products_.end());
    pending.push_back(scores_.product);
    while (!pending.empty()) {
      const ValueId id = pending.back();
      pending.pop_back();
      if (!seen.insert(id).second) continue;
      if (graph_.value(id).is_output || operands.contains(id)) return false;
      for (const NodeId user : graph_.value(id).users) {
        std::ranges::copy(graph_.nodes()[user].results,
                          std::back_inserter(pending));
      }
    }
    return true;
  }

  const Graph& graph_;
  const Scores& scores_;
  PolynomialReader reader_;
  Uses uses_;
  std::optional<std::set<Symbol>> keep_;  // Empty without dropout.
  std::set<ValueId> products_;            // Those that give do·v.
  std::map<ValueId, bool> visited_;
};

}  // namespace

std::optional<Uses> ReadUses(const Graph& graph, const Scores& scores) {
  return UseReader(graph, scores).Read();
}

}  // namespace sednn::spelled
