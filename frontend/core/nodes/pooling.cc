// The node `resample`.
#include "dnn/compiler/piece/decline.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

// The attributes are sednn's op, and that op's own.
void RecordResample(Recording& r) {
  using enum fe::ResampleMode_t;
  const auto mode = r.Choice<fe::ResampleMode_t>("mode");
  const auto padding = r.Choice<fe::PaddingMode_t>("padding_mode");
  if (mode == NOT_SET) r.Fail(Invalid("needs a resampling mode"));
  if (mode == BILINEAR || mode == NEAREST)
    r.Fail(Decline("takes only pooling, not %s", EnumName(mode)));
  r.node.attributes["op"] = mode == MAXPOOL ? "max_pool" : "avg_pool";
  Json& options = r.node.attributes["options"] = Json::object();
  bool is_padded = false;
  for (const auto& [ours, theirs] :
       {std::pair("window", "window"), std::pair("stride", "stride"),
        std::pair("padding", "pre_padding"),
        std::pair("padding_after", "post_padding")}) {
    const Dims list = r.List(theirs);
    if (!list.empty()) options[ours] = list;
    is_padded |= std::string_view(theirs).ends_with("padding") &&
                 std::ranges::count(list, 0) < std::ssize(list);
  }
  if (mode == AVGPOOL_INCLUDE_PADDING) options["include_padding"] = true;
  const auto neutral = mode == MAXPOOL ? fe::PaddingMode_t::NEG_INF_PAD
                                       : fe::PaddingMode_t::ZERO_PAD;
  if (is_padded && mode != AVGPOOL_EXCLUDE_PADDING && padding != neutral &&
      padding != fe::PaddingMode_t::NOT_SET) {
    r.Fail(Decline("%s takes only %s", EnumName(mode), EnumName(neutral)));
  }
  r.Input("X", "input");
  r.Result("Y");
  r.Result("Index", mode == MAXPOOL && r.Flag("generate_index"));
}

absl::Status TranslateResample(Translation& t, const NodeSpec& node) {
  const std::string op = TextOf(node.attribute("op"));
  if (!op.ends_with("_pool")) return Invalid("\"%s\" is no pooling", op);
  const Value x = t.ValueOf(node, "X");
  const DType dtype = t.FloatType(node, {x.dtype(), t.TypeOf(node.output())});
  const std::vector<Value> results =
      CallOp(t.builder(), op, {Converted(x, dtype)},
             Keywords(node.attribute("options")));
  t.Define(node.output(), results[0], ChannelsLast);
  if (const Spec* index = FindRole(node.outputs, "Index")) {
    if (results.size() < 2) return Invalid("an average has no indices");
    t.Define(*index, results[1], ChannelsLast, {},
             index->data_type == DataType::NOT_SET ? results[1].dtype()
                                                   : t.TypeOf(*index));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<NodeKind> PoolingKinds() {
  return {{"resample", RecordResample, TranslateResample}};
}

}  // namespace sednn::frontend
