#include "dnn/compiler/rewrites/attention/match.h"

#include <algorithm>
#include <set>

namespace sednn::spelled {
namespace {

// Past this a tile does not fit on chip, and plain products are faster.
constexpr int64_t kMostHeadSize = 256;

const Source& OperandNamed(const AttentionMatch& match, std::string_view name) {
  if (name == "do" && match.uses.d_o) return *match.uses.d_o;
  return name == "q"   ? match.scores.q
         : name == "k" ? match.scores.k
                       : match.uses.v;
}

std::vector<std::string_view> OperandNames(const AttentionMatch& match) {
  if (match.uses.d_o) return {"q", "k", "v", "do"};
  return {"q", "k", "v"};
}

// The biases, masks and their gradients.
std::vector<Place> ScorePlaces(const AttentionMatch& match) {
  std::vector<Place> places;
  for (const ScoreTerm& term : match.scores.terms) {
    if (term.bias) places.push_back(term.bias->place);
    if (term.visible) places.push_back(term.visible->place);
  }
  for (const Result& result : match.uses.results) {
    if (result.name == "dbias") places.push_back(result.value.place);
  }
  if (match.uses.keep) places.push_back(match.uses.keep->place);
  return places;
}

// The ops have one type for q, k and v. Wider q and k must have come from v's.
bool UnifyTypes(const Graph& graph, AttentionMatch& match) {
  const DType dtype = graph.type(match.uses.v.id).dtype;
  for (Source* x : {&match.scores.q, &match.scores.k}) {
    const auto narrow = TraceAs(graph, *x, dtype);
    if (!narrow) return false;
    *x = *narrow;
  }
  return !match.uses.d_o || graph.type(match.uses.d_o->id).dtype == dtype;
}

// Whether each operand exists by the time that the first result is needed.
bool IsInOrder(const Graph& graph, const AttentionMatch& match) {
  const auto position = [&](const Source& x) {
    return graph.value(x.id).producer;
  };
  const Uses& uses = match.uses;
  return std::ranges::all_of(uses.results, [&](const Result& result) {
    const auto precedes = [&](const std::optional<Source>& x) {
      return !x || position(*x) < position(result.value);
    };
    return precedes(uses.v) && precedes(uses.keep) &&
           (result.name == "o" || precedes(uses.d_o));
  });
}

// Whether one axis of the frame is made of runs that lie apart in the tensor.
bool NeedsCopy(const Dims& frame, const Place& place) {
  int64_t end = Product(frame);
  for (const int64_t size : frame) {
    const auto within = [&](const Run& run) {
      return run.stride < end && run.end() > end / size;
    };
    if (size > 1 && std::ranges::count_if(place.runs, within) > 1) return true;
    end /= size;
  }
  return false;
}

// The elements that must be copied to give the ops their operands.
std::optional<int64_t> CopiedElements(const AttentionMatch& match) {
  int64_t copied = 0;
  const auto add = [&](const Dims& frame, const Place& place,
                       const std::optional<Dims>& extents) {
    if (extents &&
        (Product(*extents) > Product(place.dims) || NeedsCopy(frame, place))) {
      copied += Product(*extents);
    }
    return extents.has_value();
  };
  for (const std::string_view name : OperandNames(match)) {
    if (!add(match.FrameOf(match.WidthOf(name)),
             OperandNamed(match, name).place, match.OperandExtents(name))) {
      return std::nullopt;
    }
  }
  for (const Place& place : ScorePlaces(match)) {
    if (!add(match.frame, place, ScoreExtents(match.frame, place)))
      return std::nullopt;
  }
  return copied;
}

// The counts of rows at which an axis could begin, largest first.
std::set<int64_t, std::greater<>> RowCuts(const AttentionMatch& match) {
  const int64_t keys = match.scores.dims.back();
  std::set<int64_t, std::greater<>> cuts;
  const auto add = [&](const Place& place, int64_t row) {
    for (const Run& run : place.runs) {
      for (const int64_t cut : {run.stride, run.end()}) {
        if (cut % row == 0) cuts.insert(cut / row);
      }
    }
  };
  for (const std::string_view name : OperandNames(match))
    add(OperandNamed(match, name).place, keys * match.WidthOf(name));
  for (const Place& place : ScorePlaces(match)) add(place, keys);
  for (size_t axis = 0; axis + 1 < match.scores.dims.size(); ++axis)
    cuts.insert(Product(absl::MakeSpan(match.scores.dims).subspan(axis)) /
                keys);
  return cuts;
}

// Divides the rows into batch, heads and queries so that the least is copied.
// Among equals, the softmax's first axis is the batch.
bool ChooseFrame(AttentionMatch& match) {
  const Dims& dims = match.scores.dims;
  const int64_t rows = match.scores.count() / dims.back();
  const auto cuts = RowCuts(match);
  std::optional<std::pair<int64_t, bool>> least;
  Dims best;
  for (const int64_t queries : cuts) {
    if (dims.end()[-2] % queries != 0) continue;
    for (const int64_t sample : cuts) {
      if (sample % queries != 0 || rows % sample != 0) continue;
      match.frame = {rows / sample, sample / queries, queries, dims.back()};
      const auto copied = CopiedElements(match);
      if (!copied) continue;
      const std::pair cost(
          *copied, match.frame[0] != dims[0] || queries != dims.end()[-2]);
      if (least && cost >= *least) continue;
      least = cost;
      best = match.frame;
    }
  }
  match.frame = best;
  if (!least) return false;
  // Repeating k and v for each sample could cost more than the scores do.
  int64_t given = match.scores.count();
  for (const std::string_view name : {"q", "k", "v"})
    given += Product(OperandNamed(match, name).place.dims);
  return least->first <= 2 * given;
}

std::optional<AttentionMatch> MatchInOrder(const Graph& graph, const Node& node,
                                           AxisOrder order) {
  std::optional<Scores> scores = ReadScores(graph, node, order);
  if (!scores || scores->head_size > kMostHeadSize) return std::nullopt;
  std::optional<Uses> uses = ReadUses(graph, *scores);
  if (!uses || uses->value_size > kMostHeadSize) return std::nullopt;
  AttentionMatch match = {*std::move(scores), *std::move(uses)};
  if (!UnifyTypes(graph, match) || !IsInOrder(graph, match) ||
      !ChooseFrame(match)) {
    return std::nullopt;
  }
  return match;
}

bool RepeatsKeys(const AttentionMatch& match) {
  return Product(match.OperandExtents("k").value_or(Dims())) >
         Product(match.scores.k.place.dims);
}

}  // namespace

Dims AttentionMatch::FrameOf(int64_t width) const {
  return {frame[0], frame[1], frame[2], frame[3], width};
}

int64_t AttentionMatch::WidthOf(std::string_view operand) const {
  return operand == "q" || operand == "k" ? scores.head_size : uses.value_size;
}

std::optional<Dims> AttentionMatch::OperandExtents(
    std::string_view operand) const {
  const Dims whole = FrameOf(WidthOf(operand));
  const bool per_key = operand == "k" || operand == "v";
  const int absent = per_key ? 2 : 3;
  Dims extents = whole;
  extents[absent] = 1;
  if (per_key) extents[1] = 1;
  std::vector<Place> places = {OperandNamed(*this, operand).place};
  for (const Result& result : uses.results) {
    if (result.name.substr(1) == operand) places.push_back(result.value.place);
    // o has the frame of v.
    if (result.name == "o" && operand == "v" &&
        !ExtentsIn(whole, result.value.place)) {
      return std::nullopt;
    }
  }
  for (const Place& place : places) {
    const auto own = ExtentsIn(whole, place);
    if (!own || (*own)[absent] != 1) return std::nullopt;
    if ((*own)[1] != extents[1] && std::min((*own)[1], extents[1]) > 1) {
      extents[1] = frame[1];
    } else {
      extents[1] = std::max(extents[1], (*own)[1]);
    }
  }
  return extents;
}

std::optional<Dims> ScoreExtents(const Dims& frame, const Place& place) {
  std::optional<Dims> extents = ExtentsIn(frame, place);
  for (size_t axis = 0; extents && axis < frame.size(); ++axis) {
    if ((*extents)[axis] > 1) (*extents)[axis] = frame[axis];
  }
  return extents;
}

std::optional<AttentionMatch> MatchAttention(const Graph& graph,
                                             const Node& node) {
  std::optional<AttentionMatch> match =
      MatchInOrder(graph, node, AxisOrder::kAsWritten);
  if (match && !RepeatsKeys(*match)) return match;
  std::optional<AttentionMatch> grouped =
      MatchInOrder(graph, node, AxisOrder::kSharedKeysLast);
  const bool is_better =
      grouped && (!match || CopiedElements(*grouped) < CopiedElements(*match));
  return is_better ? grouped : match;
}

}  // namespace sednn::spelled
