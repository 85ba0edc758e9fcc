#include "frontend/api/pointers.h"

#include <set>

#include "dnn/compiler/piece/decline.h"
#include "dnn/compiler/program/program.h"
#include "frontend/core/offsets.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::frontend {

absl::Status PointerLaunch::Bind(const Pointers& pack, void* workspace,
                                 int64_t room, const Overrides& overrides) {
  RETURN_IF_ERROR(FindAddresses(pack));
  const bool is_ragged = !launcher_.built()->translated().tokens.empty();
  if (is_ragged) RETURN_IF_ERROR(MeasureRagged(overrides));
  ASSIGN_OR_RETURN(variant_, launcher_.Select(buffers_, overrides));
  if (is_ragged)
    RETURN_IF_ERROR(CheckOffsets(variant_->translated(), on_host_));
  SizeOperands();
  if (workspace == nullptr) room = 0;
  ASSIGN_OR_RETURN(spare_, launcher_.SpareWorkspace(*variant_, room, stream_));
  if (spare_ != nullptr) {
    workspace_ = spare_->address();
  } else if (size_t size = room;
             std::align(kWorkspaceAlignment, 1, workspace, size) != nullptr) {
    workspace_ = DeviceAddressBase(workspace, size);
  }
  return absl::OkStatus();
}

absl::Status PointerLaunch::FindAddresses(const Pointers& pack) {
  const Translated& translated = launcher_.built()->translated();
  buffers_.resize(translated.operands.size());
  scalars_.resize(buffers_.size());
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    const Spec& spec = *translated.operands[i];
    const Port& port = translated.graph.port(i);
    const std::optional<Number> number = NumberOf(spec);
    if (const auto given = pack.find(spec.get_uid()); given != pack.end()) {
      buffers_[i].address = given->second;
    } else if (number && port.role == Role::kScalar) {
      number->Store(port.type.dtype, &scalars_[i]);
      buffers_[i].address = &scalars_[i];
    } else {
      return Invalid("the variant pack has no buffer for %s", Mention(spec));
    }
  }
  return absl::OkStatus();
}

absl::Status PointerLaunch::MeasureRagged(const Overrides& overrides) {
  if (stream_.IsCapturing()) {
    return Decline(
        "ragged tensors cannot be captured: their sizes are read from the "
        "offsets, which waits for the stream");
  }
  ASSIGN_OR_RETURN(variant_, launcher_.Select({}, overrides));
  const Translated& translated = variant_->translated();
  SizeOperands();
  on_host_.resize(operands_.size());
  absl::Status copied;
  for (size_t i = 0; i < translated.graph.inputs().size(); ++i) {
    const uint64_t size = operands_[i].size();
    if (!PlacesSamples(translated, *translated.operands[i]) || size == 0 ||
        operands_[i].opaque() == nullptr ||
        translated.graph.inputs()[i].role == Role::kScalar) {
      continue;
    }
    void* copy = copies_.emplace_back(CeilDiv(size, sizeof(int64_t))).data();
    on_host_[i] = DeviceAddressBase(copy, size);
    copied.Update(stream_.Memcpy(copy, operands_[i], size));
  }
  copied.Update(stream_.BlockHostUntilDone());
  RETURN_IF_ERROR(copied);
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Spec* spec = translated.operands[i];
    if (!translated.tokens.contains(spec)) continue;
    ASSIGN_OR_RETURN(buffers_[i].tokens,
                     TokensInUse(translated, *spec, on_host_));
  }
  return absl::OkStatus();
}

void PointerLaunch::SizeOperands() {
  operands_.clear();
  for (int i = 0; i < std::ssize(buffers_); ++i) {
    operands_.emplace_back(buffers_[i].address,
                           variant_->translated().graph.port(i).bytes());
  }
}

Dims UidsOfAddresses(const Launcher& launcher) {
  std::set<int64_t> uids;
  for (const Spec* spec : launcher.built()->translated().operands) {
    if (!spec->value || !spec->is_pass_by_value) uids.insert(spec->get_uid());
  }
  return {uids.begin(), uids.end()};
}

absl::Status WarmUp(const Executable& executable, Stream& stream) {
  const Allocator allocate = ExecutorAllocator(*stream.parent());
  std::vector<DeviceBuffer> buffers;
  std::vector<DeviceAddressBase> operands;
  int64_t zero = 0;
  for (const Port& port : executable.graph().ports()) {
    DeviceAddressBase address(&zero, sizeof(zero));
    if (port.aliases != kNone) {
      address = operands[port.aliases];
    } else if (port.role != Role::kScalar) {
      ASSIGN_OR_RETURN(buffers.emplace_back(), allocate(port.bytes()));
      address = buffers.back().address();
    }
    operands.push_back(address);
  }
  ASSIGN_OR_RETURN(const DeviceBuffer workspace,
                   allocate(executable.workspace_size()));
  return executable.WarmUp(stream, operands, workspace.address());
}

}  // namespace sednn::frontend
