#include "dnn/compiler/plan.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "dnn/compiler/plan_proto.h"

namespace sednn {

std::string Plan::ToString() const {
  const auto format = [](std::string* text, const auto& knob) {
    absl::StrAppend(text, "k", knob.first, "=", knob.second);
  };
  return absl::StrCat("eng", id, "{", absl::StrJoin(knobs, ",", format), "}");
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
  return proto;
}

Plan FromProto(const PlanProto& proto) {
  Plan plan{.engine = proto.engine(),
            .id = proto.id(),
            .deterministic = proto.deterministic(),
            .tf32 = proto.tf32(),
            .fallback = proto.fallback()};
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
