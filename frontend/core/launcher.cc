#include "frontend/core/launcher.h"

#include "absl/strings/str_join.h"
#include "dnn/compiler/program/program.h"
#include "dnn/compiler/target.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

constexpr size_t kMostVariants = 64;

}  // namespace

// A field of a tensor, and its new value.
struct Launcher::Change {
  enum Field : uint8_t {
    kDim,
    kStride,
    kTokens,
    kBytewise,
    kAliases,
    kAlignment
  };

  void ApplyTo(Spec& spec) const {
    if (field == kDim) spec.dim = value;
    if (field == kStride) spec.stride = value;
    if (field == kTokens) spec.tokens = value[0];
    if (field == kBytewise) spec.is_bytewise = value[0] != 0;
    if (field == kAliases) spec.aliases = value[0];
    if (field == kAlignment) spec.alignment = value[0];
  }

  int64_t uid;
  Field field;
  Dims value;
};

int64_t WorkspaceBytes(const Executable& executable) {
  const int64_t size = executable.workspace_size();
  return size == 0 ? 0 : size + kWorkspaceAlignment - 1;
}

Launcher::Launcher(std::shared_ptr<const Planner> planner,
                   std::optional<Plan> plan, Executable executable)
    : plan_(std::move(plan)),
      built_(new Variant{std::move(planner), std::move(executable)}),
      alignment_(std::max(built_->planner->alignment(), 1)),
      variants_(kMostVariants) {}

std::vector<Launcher::Change> Launcher::ChangesFor(
    absl::Span<const BufferFacts> buffers) const {
  const Translated& translated = built_->translated();
  const auto& inputs = translated.graph.inputs();
  std::vector<Change> changes;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    const Spec& spec = *translated.operands[i];
    const Port& port = translated.graph.port(i);
    const auto& [address, tokens, is_bytewise] = buffers[i];
    const auto change = [&](Change::Field field, int64_t value) {
      changes.push_back({spec.get_uid(), field, {value}});
    };
    if (port.role == Role::kScalar || port.aliases != kNone) continue;
    if (tokens && *tokens != translated.tokens.at(&spec))
      change(Change::kTokens, *tokens);
    if (is_bytewise && *is_bytewise != spec.is_bytewise)
      change(Change::kBytewise, *is_bytewise);
    const auto bits = reinterpret_cast<uintptr_t>(address);
    if (bits % alignment_ != 0) change(Change::kAlignment, bits & -bits);
    if (port.role != Role::kOutput || bits == 0 || port.type.elements() == 0)
      continue;
    for (int j = std::ssize(inputs) - 1; j >= 0; --j) {
      if (inputs[j].role != Role::kInput || buffers[j].address != address ||
          inputs[j].type.elements() == 0) {
        continue;
      }
      change(Change::kAliases, translated.operands[j]->get_uid());
      break;
    }
  }
  return changes;
}

absl::StatusOr<std::shared_ptr<Variant>> Launcher::Select(
    absl::Span<const BufferFacts> buffers, const Overrides& overrides) {
  const auto& [uids, shapes, strides] = overrides;
  if (shapes.size() != uids.size() || strides.size() != uids.size()) {
    return Invalid(
        "override_shapes and override_strides need an entry for each uid");
  }
  std::vector<Change> changes = ChangesFor(buffers);
  for (size_t i = 0; i < uids.size(); ++i) {
    changes.push_back({uids[i], Change::kDim, shapes[i]});
    changes.push_back({uids[i], Change::kStride, strides[i]});
  }
  if (changes.empty()) return built_;
  std::string key;
  for (const auto& [uid, field, value] : changes)
    absl::StrAppend(&key, uid, ":", int{field}, "=", absl::StrJoin(value, ","),
                    ";");
  return variants_.Get(key, [&] { return Compile(changes); });
}

// With the same options and filters, and the same plan if it can.
absl::StatusOr<std::shared_ptr<Variant>> Launcher::Compile(
    const std::vector<Change>& changes) const {
  ASSIGN_OR_RETURN(Description description,
                   built_->planner->description().Clone());
  bool is_general = true;
  for (const Change& change : changes) {
    ASSIGN_OR_RETURN(const TensorPtr tensor, description.Find(change.uid));
    change.ApplyTo(*tensor);
    is_general = is_general && change.field == Change::kAliases;
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<Planner> planner,
                   built_->planner->For(std::move(description)));
  if (!std::ranges::equal(planner->translated().operands,
                          built_->translated().operands, {}, &Spec::uid,
                          &Spec::uid)) {
    return Invalid("with these shapes, the graph has other operands");
  }
  ASSIGN_OR_RETURN(
      std::vector<Candidate> candidates,
      planner->HeuristicPlans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
  std::ranges::stable_partition(
      candidates, [&](const Candidate& c) { return c.plan() == plan_; });
  ASSIGN_OR_RETURN(const int64_t index, FirstThatBuilds(candidates, device()));
  ASSIGN_OR_RETURN(Executable executable, candidates[index].Build(device()));
  return std::make_shared<Variant>(
      Variant{planner, std::move(executable), is_general});
}

absl::StatusOr<std::shared_ptr<const DeviceBuffer>> Launcher::SpareWorkspace(
    const Variant& variant, int64_t room, Stream& stream) {
  const int64_t size = WorkspaceBytes(variant.executable);
  if (size <= room) return nullptr;
  std::unique_lock lock(mutex_);
  // `cudaStreamPerThread` names another stream in each thread.
  constexpr uintptr_t kStreamPerThread = 2;
  void* const handle = stream.native_handle();
  const auto thread = reinterpret_cast<uintptr_t>(handle) == kStreamPerThread
                          ? std::this_thread::get_id()
                          : std::thread::id();
  // Each thread has its own stream on the host, and no handle tells them apart.
  std::shared_ptr<const DeviceBuffer> fresh;
  auto& kept = IsGpu(device()) ? workspaces_[{handle, thread}] : fresh;
  const int64_t most = kept == nullptr ? 0 : kept->address().size();
  if (size > most) {
    ASSIGN_OR_RETURN(DeviceBuffer buffer, ExecutorAllocator(*stream.parent())(
                                              std::max(size, 2 * most)));
    kept = std::make_shared<DeviceBuffer>(std::move(buffer));
  }
  std::shared_ptr<const DeviceBuffer> spare = kept;
  lock.unlock();
  if (stream.IsCapturing()) RETURN_IF_ERROR(stream.KeepAlive(spare));
  return spare;
}

absl::Status Launcher::RecordInto(
    void* cuda_graph, bool update, const Variant& variant,
    Executable::Operands operands, DeviceAddressBase workspace,
    const std::shared_ptr<const void>& owner) const {
  ASSIGN_OR_RETURN(const StreamWork work,
                   variant.executable.WorkFor(device().target().executor,
                                              operands, workspace));
  return device().RecordInto(cuda_graph, work, update, owner);
}

}  // namespace sednn::frontend
