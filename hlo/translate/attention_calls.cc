// XLA's calls of cuDNN's attention, which JAX writes for
// `implementation="cudnn"`. Each result is translated alone, and the compiler
// joins the equal ops.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "dnn/ops/attention/attention.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

using Json = nlohmann::json;

// Null if `object` has no such member.
const Json& MemberOf(const Json& object, const char* name) {
  static const Json& null = *new Json;
  return object.contains(name) ? object[name] : null;
}

double NumberOr(const Json& json, double absent) {
  return json.is_number() ? json.get<double>() : json.is_null() ? absent : NAN;
}

struct AttentionCall {
  static absl::StatusOr<AttentionCall> Of(const InstructionProto& call,
                                          bool backward) {
    const Json whole =
        Json::parse(call.backend_config(), nullptr, /*allow_exceptions=*/false);
    const Json& config = MemberOf(whole, "cudnn_fmha_backend_config");
    const double scale = NumberOr(MemberOf(config, "fmha_scale"), NAN);
    const Json& batch = MemberOf(
        MemberOf(config, backward ? "bmm2_grad_gemm2_dot_dimension_numbers"
                                  : "bmm1_dot_dimension_numbers"),
        "lhs_batch_dimensions");
    const bool heads_first = batch == Json::array({"0", "1"});
    if (std::isnan(scale) || (!heads_first && batch != Json::array({"0", "2"})))
      return Leave("its configuration has an unknown form");

    const Json& mask = MemberOf(config, "mask_type");
    const double window =
        NumberOr(MemberOf(config, "sliding_window_length"), 0);
    AttentionCall own = {{.scale = scale, .causal = mask == "CAUSAL"},
                         heads_first ? Dims{0, 1, 2, 3} : Dims{0, 2, 1, 3}};
    if (own.options.causal && window >= 1 && window <= INT32_MAX)
      own.options.window = static_cast<int64_t>(window);
    if ((!own.options.causal && mask != "NO_MASK") ||
        (window != 0 && !own.options.window) ||
        NumberOr(MemberOf(config, "dropout_rate"), 0) != 0) {
      return Leave("it has options that the pass does not translate");
    }
    return own;
  }

  AttentionOptions options;
  Dims order;  // Takes q, k, v, o and do to [B, H, S, D], as the results are.
};

}  // namespace

Translated TranslateTupleElement(const Instruction& element) {
  const Instruction& call = *element.operands[0];
  const std::string_view target = call.proto->custom_call_target();
  if (!call.Is("custom-call") || !target.starts_with("__cudnn$fmha"))
    return Leave("it is a result of one of XLA's instructions");
  const bool backward = target == "__cudnn$fmhaSoftmaxBackward";
  if ((!backward && target != "__cudnn$fmhaSoftmax") ||
      call.operands.size() != (backward ? 6 : 3)) {
    return Leave("its attention has a bias, lengths, dropout or FP8");
  }
  // The last result is the workspace.
  const int results =
      std::min(call.proto->shape().tuple_shapes_size() - 1, backward ? 3 : 2);
  const auto reads_result = [&](const Instruction* user) {
    return user->Is("get-tuple-element") && user->proto->tuple_index() >= 0 &&
           user->proto->tuple_index() < results;
  };
  if (call.has_control_edge || call.has_attributes ||
      !std::ranges::all_of(call.users, reads_result)) {
    return Leave("XLA needs its attention call for more than the results");
  }
  ASSIGN_OR_RETURN(const AttentionCall own,
                   AttentionCall::Of(*call.proto, backward));
  return Translation{
      Work::kAttention, call.operands,
      [=, index = element.proto->tuple_index()](GraphBuilder& builder,
                                                Translation::In in) {
        constexpr std::string_view kForward[] = {"o", "lse"};
        constexpr std::string_view kBackward[] = {"dq", "dk", "dv"};
        const auto arranged = [&](int i) {
          return Transpose(in[i], own.order);
        };
        const Value q = arranged(0);
        const Value k = arranged(1);
        const Value v = arranged(2);
        ByName<Value> named;
        if (backward) {
          const Value d_o = arranged(4);
          named =
              AttentionBackward(d_o, q, k, v, arranged(5), in[3], own.options);
        } else {
          named = AttentionForward(q, k, v, own.options);
        }
        if (!builder.status().ok()) return q;
        return named.at(backward ? kBackward[index] : kForward[index]);
      }};
}

}  // namespace sednn::hlo
