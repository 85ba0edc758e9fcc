#include "dnn/dnn_graph.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"
#include "dnn/calls/dropout_state.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/timing.h"
#include "dnn/dnn_support.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::dnn {

DnnGraph::DnnGraph(sednn::Graph graph) : graph_(std::move(graph)) {
  int position = 0;
  for (const Port& port : graph_.ports()) {
    if (DropoutState::Owns(port)) {
      dropout_ports_.push_back(position++);
    } else {
      ports_[port.uid] = position++;
    }
  }
}

std::string DnnGraph::Key() const {
  return graph_.Fingerprint(/*with_shapes=*/!options_ ||
                            !options_->dynamic_shapes);
}

absl::StatusOr<Port> DnnGraph::FindPort(int64_t uid) const {
  if (!ports_.contains(uid))
    return Invalid("no input or output has uid %d", uid);
  return graph_.port(ports_.at(uid));
}

absl::StatusOr<Graph> DnnGraph::WithoutWeights() const {
  Rewriter rewriter(graph_, /*weight_role=*/Role::kInput);
  for (const Node& node : graph_.nodes()) rewriter.Keep(node);
  return std::move(rewriter).Finish();
}

absl::Status DnnGraph::CheckPrepared() const {
  return options_ ? absl::OkStatus()
                  : absl::FailedPreconditionError("call Prepare first");
}

absl::Status DnnGraph::Prepare(DnnSupport& dnn, const EngineOptions& options) {
  return PrepareWith(dnn, ToCompileOptions(options));
}

absl::Status DnnGraph::PrepareWith(DnnSupport& dnn, CompileOptions options) {
  if (options.plan)
    return Invalid("give a plan to AddPlan, not among the options");
  ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
  ASSIGN_OR_RETURN(const std::vector<Plan> plans,
                   ListPlans(dnn.target(), graph, options, &ops_));
  if (executor_ != dnn.target().executor)
    RETURN_IF_ERROR(SetDropoutState(nullptr));  // It lies on the other device.
  options_ = std::move(options);
  executor_ = dnn.target().executor;
  slots_.clear();
  for (const Plan& plan : plans) slots_.push_back({plan});
  filters_.clear();
  current_.reset();
  unlisted_.reset();
  return absl::OkStatus();
}

std::vector<Plan> DnnGraph::plans() const {
  std::vector<Plan> plans(slots_.size());
  std::ranges::transform(slots_, plans.begin(), &Slot::plan);
  return plans;
}

absl::StatusOr<std::string> DnnGraph::Tag(int64_t plan_id) const {
  if (const absl::Status status = CheckPlan(plan_id); !IsDecline(status))
    RETURN_IF_ERROR(status);
  return absl::StrCat(absl::StrJoin(ops_, "_"), "_",
                      slots_[plan_id].plan.Name());
}

absl::StatusOr<std::vector<PlanFamily>> DnnGraph::Families(
    DnnSupport& dnn) const {
  RETURN_IF_ERROR(CheckPrepared());
  ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
  return ListPlanFamilies(dnn.target(), graph,
                          options_.value_or(CompileOptions()));
}

absl::StatusOr<int64_t> DnnGraph::AddPlan(DnnSupport& dnn, const Plan& plan) {
  ASSIGN_OR_RETURN(const std::vector<PlanFamily> families, Families(dnn));
  const auto family = std::ranges::find_if(families, [&](const PlanFamily& f) {
    return f.plan.engine == plan.engine && f.plan.id == plan.id;
  });
  if (family == families.end())
    return Invalid("%s has no id %d for this graph", plan.engine, plan.id);
  for (const auto& [knob, value] : plan.knobs) {
    if (!family->knobs.contains(knob))
      return Invalid("%s %s has no knob %d", plan.engine, family->plan.Name(),
                     knob);
  }
  slots_.push_back({family->plan});
  slots_.back().plan.knobs = plan.knobs;
  return std::ssize(slots_) - 1;
}

absl::Status DnnGraph::Filter(PlanFilter filter) {
  RETURN_IF_ERROR(CheckPrepared());
  RETURN_IF_ERROR(filter.Validate());
  filters_.push_back(std::move(filter));
  if (current_ && !CheckPlan(*current_).ok()) current_.reset();
  return absl::OkStatus();
}

absl::Status DnnGraph::CheckPlan(int64_t plan_id) const {
  if (plan_id < 0 || plan_id >= std::ssize(slots_)) {
    return Invalid("there is no plan %d: the graph has %d", plan_id,
                   slots_.size());
  }
  const auto& [plan, built] = slots_[plan_id];
  absl::Status status = built ? built->status() : absl::OkStatus();
  for (const PlanFilter& filter : filters_)
    status.Update(
        filter.Admit(plan, built && built->ok() ? &**built : nullptr));
  return status.ok() ? status
                     : WithContext(absl::StrCat("plan ", plan_id), status);
}

// Remembers a decline, but no other error: that may pass.
absl::Status DnnGraph::TryToBuild(DnnSupport& dnn, int64_t plan_id) {
  RETURN_IF_ERROR(CheckPlan(plan_id));
  Slot& slot = slots_[plan_id];
  if (slot.built) return absl::OkStatus();
  ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
  CompileOptions options = options_.value_or(CompileOptions());
  options.plan = slot.plan;
  absl::StatusOr<Executable> built = dnn.Compile(graph, options);
  if (!IsDecline(built.status())) RETURN_IF_ERROR(built.status());
  slot.built.emplace(std::move(built));
  return CheckPlan(plan_id);
}

absl::Status DnnGraph::Build(DnnSupport& dnn, std::optional<int64_t> plan_id) {
  RETURN_IF_ERROR(CheckPrepared());
  if (slots_.empty() && !plan_id) {
    ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
    ASSIGN_OR_RETURN(unlisted_,
                     dnn.Compile(graph, options_.value_or(CompileOptions())));
    return absl::OkStatus();
  }
  for (int64_t id = plan_id.value_or(0);; ++id) {
    const absl::Status built = TryToBuild(dnn, id);
    if (IsDecline(built) && !plan_id && id + 1 < std::ssize(slots_)) continue;
    if (built.ok()) current_ = id;
    return built;
  }
}

absl::Status DnnGraph::BuildAll(DnnSupport& dnn) {
  RETURN_IF_ERROR(CheckPrepared());
  std::vector<absl::Status> results(slots_.size());
  dnn.target().pool->ParallelFor(std::ssize(slots_), [&](int64_t id) {
    results[id] = TryToBuild(dnn, id);
  });
  for (const absl::Status& result : results) {
    if (!IsDecline(result)) RETURN_IF_ERROR(result);
  }
  return current_ ? absl::OkStatus() : Build(dnn, std::nullopt);
}

absl::StatusOr<Executable> DnnGraph::executable(
    std::optional<int64_t> plan_id) const {
  if (!plan_id && unlisted_) return *unlisted_;
  if (!plan_id) plan_id = current_;
  if (!plan_id)
    return absl::FailedPreconditionError("no plan is built; call Build first");
  RETURN_IF_ERROR(CheckPlan(*plan_id));
  if (const auto& built = slots_[*plan_id].built) return *built;
  return absl::FailedPreconditionError(
      absl::StrCat("plan ", *plan_id, " is not built"));
}

int64_t DnnGraph::LargestWorkspaceSize() const {
  int64_t size = unlisted_ ? unlisted_->workspace_size() : 0;
  for (int64_t id = 0; id < std::ssize(slots_); ++id) {
    if (const auto built = executable(id); built.ok())
      size = std::max(size, built->workspace_size());
  }
  return size;
}

absl::StatusOr<std::vector<double>> DnnGraph::Autotune(
    Stream& stream, const OperandsByUid& operands,
    DeviceAddressBase workspace) {
  constexpr int kRounds = 7;
  RETURN_IF_ERROR(executable().status());
  if (std::ranges::any_of(graph_.outputs(), [](const Port& port) {
        return port.aliases != kNone;
      })) {
    return Invalid(
        "timing would update the aliased inputs again and again; tune with "
        "Compile");
  }
  ASSIGN_OR_RETURN(const std::vector<DeviceAddressBase> by_port,
                   ByPort(operands));
  std::vector<std::vector<double>> samples(slots_.size());
  // Rounds are interleaved, and the first only warms up.
  for (int round = -1; round < kRounds; ++round) {
    for (int64_t id = 0; id < std::ssize(slots_); ++id) {
      const absl::StatusOr<Executable> built = executable(id);
      if (!built.ok()) continue;
      ASSIGN_OR_RETURN(const StreamWork work,
                       built->WorkFor(stream.parent(), by_port, workspace));
      if (round < 0) {
        RETURN_IF_ERROR(work(stream));
      } else {
        ASSIGN_OR_RETURN(samples[id].emplace_back(),
                         TimeMicroseconds(stream, work));
      }
    }
  }
  const auto time = [&](int64_t id) {
    return samples[id].empty() ? INFINITY : Median(samples[id]);
  };
  Dims order(slots_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, time);
  slots_ = Permute(slots_, order);
  if (current_) current_ = 0;
  std::vector<double> times;
  for (const int64_t id : order) {
    if (!samples[id].empty()) times.push_back(time(id));
  }
  return times;
}

absl::StatusOr<bool> DnnGraph::SupportsExplicitCommandBufferConstruction()
    const {
  RETURN_IF_ERROR(executable().status());
  return true;
}

absl::StatusOr<std::vector<DeviceAddressBase>> DnnGraph::ByPort(
    const OperandsByUid& operands) const {
  std::vector<DeviceAddressBase> by_port(ports_.size() + dropout_ports_.size());
  for (const auto& [uid, port] : ports_) {
    if (!operands.contains(uid))
      return Invalid("no address is given for uid %d, \"%s\"", uid,
                     graph_.port(port).name);
    by_port[port] = operands.at(uid);
  }
  for (const auto& [uid, address] : operands) {
    if (!ports_.contains(uid)) return FindPort(uid).status();
  }
  return by_port;
}

absl::Status DnnGraph::InitDropoutState(int64_t local_device_count,
                                        int64_t seed, int64_t increment) {
  if (dropout_ports_.empty())
    return absl::FailedPreconditionError("the graph has no dropout");
  if (executor_ == nullptr)
    return absl::FailedPreconditionError(
        "call Prepare first, on a real device");
  ASSIGN_OR_RETURN(
      auto state,
      DropoutState::Create(*executor_, local_device_count, seed, increment));
  return SetDropoutState(std::move(state));
}

absl::Status DnnGraph::SetDropoutState(
    std::shared_ptr<const DropoutState> state) {
  // Queued runs may still use the counters that this frees.
  if (dropout_ != nullptr && !executor_->SynchronizeAllActivity())
    return absl::InternalError("waiting for the device failed");
  dropout_ = std::move(state);
  return absl::OkStatus();
}

absl::Status DnnGraph::UpdateDropoutState(int64_t local_device_ordinal) const {
  if (dropout_ == nullptr)
    return absl::FailedPreconditionError("call InitDropoutState first");
  return dropout_->Advance(local_device_ordinal);
}

absl::Status DnnGraph::AddDropoutState(
    int64_t ordinal, std::vector<DeviceAddressBase>& by_port) const {
  if (dropout_ports_.empty()) return absl::OkStatus();
  if (dropout_ == nullptr)
    return absl::FailedPreconditionError("call InitDropoutState first");
  for (const int port : dropout_ports_) {
    ASSIGN_OR_RETURN(by_port[port],
                     dropout_->AddressOf(graph_.port(port), ordinal));
  }
  return absl::OkStatus();
}

absl::StatusOr<StreamWork> DnnGraph::WorkFor(
    Stream& stream, absl::Span<const DeviceAddressBase> operands) const {
  return WorkOn(stream, operands, stream.parent()->device_ordinal());
}

absl::Status DnnGraph::PopulateOrUpdateRawCommandBuffer(
    Stream& stream, absl::Span<DeviceAddressBase> operands,
    RawCommandBufferHandle cuda_graph, bool do_update) const {
  ASSIGN_OR_RETURN(const StreamWork work, WorkFor(stream, operands));
  RETURN_IF_ERROR(stream.parent()->DnnStatus());
  return stream.parent()->AsDnn()->RecordInto(cuda_graph, work, do_update,
                                              nullptr);
}

absl::StatusOr<StreamWork> DnnGraph::WorkOn(
    Stream& stream, absl::Span<const DeviceAddressBase> operands,
    int64_t ordinal) const {
  ASSIGN_OR_RETURN(const Executable built, executable());
  const size_t count = ports_.size();
  if (operands.size() != count && operands.size() != count + 1) {
    return Invalid("the graph takes %d operands and a workspace, got %d in all",
                   count, operands.size());
  }
  std::vector<DeviceAddressBase> by_port(count + dropout_ports_.size());
  RETURN_IF_ERROR(AddDropoutState(ordinal, by_port));
  size_t next = 0;
  for (const auto& [uid, port] : ports_) by_port[port] = operands[next++];
  ASSIGN_OR_RETURN(StreamWork work, built.WorkFor(stream.parent(), by_port,
                                                  operands.size() > count
                                                      ? operands.back()
                                                      : DeviceAddressBase()));
  if (dropout_ == nullptr) return work;
  return [work = std::move(work), kept = dropout_](Stream& on) {
    return work(on);
  };
}

absl::Status DnnGraph::Execute(Stream& stream,
                               absl::Span<DeviceAddressBase> operands,
                               int64_t local_device_ordinal) const {
  ASSIGN_OR_RETURN(StreamWork work,
                   WorkOn(stream, operands, local_device_ordinal));
  RETURN_IF_ERROR(work(stream));
  return stream.KeepAlive(std::make_shared<StreamWork>(std::move(work)));
}

absl::Status DnnGraph::ExecutePlan(Stream& stream,
                                   const OperandsByUid& operands,
                                   DeviceAddressBase workspace,
                                   std::optional<int64_t> plan_id) const {
  ASSIGN_OR_RETURN(const Executable built, executable(plan_id));
  ASSIGN_OR_RETURN(std::vector<DeviceAddressBase> by_port, ByPort(operands));
  RETURN_IF_ERROR(AddDropoutState(stream.parent()->device_ordinal(), by_port));
  RETURN_IF_ERROR(built.Run(stream, by_port, workspace));
  return dropout_ == nullptr ? absl::OkStatus() : stream.KeepAlive(dropout_);
}

}  // namespace sednn::dnn
