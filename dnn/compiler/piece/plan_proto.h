#pragma once

#include "dnn/compiler/piece/plan.h"
#include "proto/tuning.pb.h"

namespace sednn {

PlanProto ToProto(const Plan& plan);
Plan FromProto(const PlanProto& proto);

DeclineProto ToProto(const Declined& declined);
Declined FromProto(const DeclineProto& proto);

}  // namespace sednn
