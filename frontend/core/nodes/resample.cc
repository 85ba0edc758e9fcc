// The node `resample`: pooling, and doubling an image's size.
#include <cmath>

#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/resize.h"
#include "dnn/ops/shape.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

struct ResampleList {
  const char* ours;
  const char* theirs;
  int64_t halves_when_doubling;
};

constexpr ResampleList kResampleLists[] = {
    {"window", "window", 4},
    {"stride", "stride", 1},
    {"padding", "pre_padding", 1},
    {"padding_after", "post_padding", 2}};

// The list's fractions times `scale`. Unset unless all those are whole.
std::optional<Dims> WholeMultiples(Recording& r, const std::string& name,
                                   int64_t scale) {
  Dims list = r.List(name);
  Dims denominators = r.List(name + "_denominators");
  denominators.resize(list.size(), 1);
  for (size_t i = 0; i < list.size(); ++i) {
    if (denominators[i] < 1 ||
        __builtin_mul_overflow(list[i], scale, &list[i])) {
      r.Fail(Invalid("%s is too large, or has a denominator below 1", name));
      return std::nullopt;
    }
    if (list[i] % denominators[i] != 0) return std::nullopt;
    list[i] /= denominators[i];
  }
  return list;
}

// cuDNN interpolates in only this one way, so no other has a known meaning.
void RecordDoubling(Recording& r, fe::ResampleMode_t mode) {
  bool doubles = mode == fe::ResampleMode_t::BILINEAR;
  for (const auto& [ours, theirs, halves] : kResampleLists)
    doubles &= WholeMultiples(r, theirs, 2) == Dims{halves, halves};
  if (!doubles) {
    r.Fail(Decline(
        "the only interpolation is BILINEAR on two axes, with window 2, stride "
        "1/2, pre_padding 1/2 and post_padding 1"));
  }
  if (const auto padding = r.Choice("padding_mode", fe::PaddingMode_t::NOT_SET);
      padding != fe::PaddingMode_t::NOT_SET &&
      padding != fe::PaddingMode_t::EDGE_VAL_PAD) {
    r.Fail(Decline("BILINEAR takes only EDGE_VAL_PAD"));
  }
  r.node.attributes["op"] = "doubling";
}

// The attributes are sednn's op, and that op's own.
void RecordPooling(Recording& r, fe::ResampleMode_t mode) {
  using enum fe::ResampleMode_t;
  r.node.attributes["op"] = mode == MAXPOOL ? "max_pool" : "avg_pool";
  Json& options = r.node.attributes["options"] = Json::object();
  bool is_padded = false;
  for (const auto& [ours, theirs, halves] : kResampleLists) {
    const std::optional<Dims> list = WholeMultiples(r, theirs, 1);
    if (!list) return r.Fail(Decline("pooling needs a whole %s", theirs));
    if (!list->empty()) options[ours] = *list;
    is_padded |= std::string_view(theirs).ends_with("padding") &&
                 std::ranges::count(*list, 0) < std::ssize(*list);
  }
  if (mode == AVGPOOL_INCLUDE_PADDING) options["include_padding"] = true;
  const auto padding = r.Choice<fe::PaddingMode_t>("padding_mode");
  const auto neutral = mode == MAXPOOL ? fe::PaddingMode_t::NEG_INF_PAD
                                       : fe::PaddingMode_t::ZERO_PAD;
  if (is_padded && mode != AVGPOOL_EXCLUDE_PADDING && padding != neutral &&
      padding != fe::PaddingMode_t::NOT_SET) {
    r.Fail(Decline("%s takes only %s", EnumName(mode), EnumName(neutral)));
  }
}

void RecordResample(Recording& r) {
  using enum fe::ResampleMode_t;
  const auto mode = r.Choice<fe::ResampleMode_t>("mode");
  if (mode == NOT_SET) r.Fail(Invalid("needs a resampling mode"));
  (mode == BILINEAR || mode == NEAREST ? RecordDoubling : RecordPooling)(r,
                                                                         mode);
  r.Input("X", "input");
  r.Result("Y");
  r.Result("Index", mode == MAXPOOL && r.Flag("generate_index"));
}

// Place i reads x at i / 2, or at its edge. With that edge repeated, this is a
// resize from n + 1 places to 2 n + 1, corner to corner, less the last.
absl::StatusOr<Value> Doubled(Value x) {
  const Dims dims = x.dims();
  if (dims.size() != 4)
    return Invalid("BILINEAR needs 4 dims, got %s", ToString(dims));
  for (const int axis : {2, 3}) {
    Dims last(dims.size());
    last[axis] = dims[axis] - 1;
    x = Concatenate({x, Slice(x, {.start = last})}, axis);
  }
  const Value y = Resize(x, {2 * dims[2] + 1, 2 * dims[3] + 1},
                         {.linear = true, .align_corners = true});
  return Slice(y, {.end = {dims[0], dims[1], 2 * dims[2], 2 * dims[3]}});
}

// sednn's pooling takes no padding that is as wide as the window. Such padding
// moves from `options` into x.
Value WithWidePadding(Value x, double filler, Json& options) {
  const Dims window = DimsOf(Member(options, "window")).value_or(Dims());
  PadOp pad = {.value = filler};
  pad.before = DimsOf(Member(options, "padding")).value_or(Dims(window.size()));
  pad.after = DimsOf(Member(options, "padding_after")).value_or(pad.before);
  if (pad.before.size() != window.size() || pad.after.size() != window.size())
    return x;
  bool is_wide = false;
  for (size_t i = 0; i < window.size(); ++i)
    is_wide |= std::max(pad.before[i], pad.after[i]) >= window[i];
  if (!is_wide) return x;
  options.erase("padding");
  options.erase("padding_after");
  for (Dims* side : {&pad.before, &pad.after})
    side->insert(side->begin(), 2, 0);
  return Pad(x, pad);
}

absl::Status TranslateResample(Translation& t, const NodeSpec& node) {
  const std::string op = TextOf(node.attribute("op"));
  Value x = t.ValueOf(node, "X");
  x = Converted(x, t.FloatType(node, {x.dtype(), t.TypeOf(node.output())}));
  std::vector<Value> results;
  if (op == "doubling") {
    ASSIGN_OR_RETURN(results.emplace_back(), Doubled(x));
  } else if (op == "max_pool" || op == "avg_pool") {
    Json options = node.attribute("options");
    if (op == "max_pool") x = WithWidePadding(x, -INFINITY, options);
    if (IsTrue(Member(options, "include_padding")))
      x = WithWidePadding(x, 0, options);
    results = CallOp(t.builder(), op, {x}, Keywords(options));
  } else {
    return Invalid("\"%s\" is no resampling", op);
  }
  t.Define(node.output(), results[0], ChannelsLast);
  if (const Spec* index = FindRole(node.outputs, "Index")) {
    if (results.size() < 2) return Invalid("only a maximum has indices");
    t.Define(*index, results[1], ChannelsLast, {},
             index->data_type == DataType::NOT_SET ? results[1].dtype()
                                                   : t.TypeOf(*index));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<NodeKind> ResampleKinds() {
  return {{"resample", RecordResample, TranslateResample}};
}

}  // namespace sednn::frontend
