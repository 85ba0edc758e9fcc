#include "dnn/compiler/piece/plan.h"

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "dnn/compiler/piece/plan_proto.h"
#include "dnn/io/graph_proto.h"
#include "google/protobuf/util/json_util.h"
#include "support/status.h"

namespace sednn {

constexpr int kJsonVersion = 1;

std::string Plan::ToString() const {
  const auto format = [](std::string* text, const auto& knob) {
    absl::StrAppend(text, "k", knob.first, "=", knob.second);
  };
  return absl::StrCat("eng", id, "{", absl::StrJoin(knobs, ",", format), "}");
}

std::string Plan::Name() const {
  std::string name = absl::StrCat("eng", id);
  for (const auto& [knob, value] : knobs)
    absl::StrAppend(&name, "_k", knob, "=", value);
  return name;
}

std::string ToJson(const Plan& plan) {
  PlanProto proto = ToProto(plan);
  proto.set_version(kJsonVersion);
  std::string json;
  CHECK_OK(google::protobuf::util::MessageToJsonString(proto, &json));
  return json;
}

absl::StatusOr<Plan> PlanFromJson(std::string_view json) {
  PlanProto proto;
  RETURN_IF_ERROR(WithContext(
      "the plan", google::protobuf::util::JsonStringToMessage(
                      absl::StripPrefix(json, "\xEF\xBB\xBF"), &proto)));
  RETURN_IF_ERROR(CheckFormatVersion("plan", proto.version(), kJsonVersion));
  return FromProto(proto);
}

PlanProto ToProto(const Plan& plan) {
  PlanProto proto;
  proto.set_engine(plan.engine);
  proto.set_id(plan.id);
  for (const auto& [key, value] : plan.knobs) {
    PlanProto::Knob& knob = *proto.add_knobs();
    knob.set_key(key);
    knob.set_value(value);
  }
  proto.set_deterministic(plan.deterministic);
  proto.set_tf32(plan.tf32);
  proto.set_fallback(plan.fallback);
  proto.mutable_notes()->Assign(plan.notes.begin(), plan.notes.end());
  return proto;
}

Plan FromProto(const PlanProto& proto) {
  Plan plan{.engine = proto.engine(),
            .id = proto.id(),
            .deterministic = proto.deterministic(),
            .tf32 = proto.tf32(),
            .fallback = proto.fallback(),
            .notes = {proto.notes().begin(), proto.notes().end()}};
  for (const PlanProto::Knob& knob : proto.knobs()) {
    plan.knobs[knob.key()] = knob.value();
  }
  return plan;
}

DeclineProto ToProto(const Declined& declined) {
  DeclineProto proto;
  proto.set_engine(declined.engine);
  proto.set_reason(declined.reason);
  return proto;
}

Declined FromProto(const DeclineProto& proto) {
  return {proto.engine(), proto.reason()};
}

}  // namespace sednn
