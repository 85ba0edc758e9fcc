#include "dnn/compiler/program/operand_checks.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {
namespace {

std::string Label(const Port* port) {
  if (port == nullptr) return "the workspace";
  return Describe(port->role == Role::kOutput ? "output" : "input", port->name);
}

absl::Status CheckBuffer(const Port* port, DeviceAddressBase address,
                         int64_t size, int64_t alignment) {
  if (size == 0) return absl::OkStatus();
  if (address.is_null()) return Invalid("%s is null", Label(port));
  if (address.size() < size) {
    return Invalid("%s needs %d bytes, got %d", Label(port), size,
                   address.size());
  }
  if ((reinterpret_cast<uintptr_t>(address.opaque()) & (alignment - 1)) != 0) {
    return Invalid("%s is at %p, which is not a multiple of %d%s", Label(port),
                   address.opaque(), alignment,
                   port == nullptr ? "" : "; see CompileOptions::alignment");
  }
  return absl::OkStatus();
}

struct Extent {
  uintptr_t start;
  int64_t size;
  const Port* port;  // Null for the workspace.

  bool written() const { return !port || port->role == Role::kOutput; }
  bool has_gaps() const { return port && port->type.bytes() < size; }
};

}  // namespace

absl::Status CheckExecutor(const Program& program,
                           const StreamExecutor* executor) {
  if (program.executor == nullptr) {
    return absl::FailedPreconditionError(
        "the executable was compiled for a described device; serialize it and "
        "load it on a real one");
  }
  if (executor == program.executor) return absl::OkStatus();
  return Invalid("the stream or command buffer belongs to another executor");
}

absl::Status CheckOperand(const Program& program, const Port& port,
                          DeviceAddressBase address) {
  const int width = ByteWidth(port.type.dtype);
  return CheckBuffer(
      &port, address, program.port_bytes[&port - program.ports.data()],
      port.role == Role::kScalar ? width
                                 : std::max(width, program.options.alignment));
}

absl::Status CheckWorkspace(const Program& program,
                            DeviceAddressBase workspace) {
  return CheckBuffer(nullptr, workspace, program.workspace_size,
                     kWorkspaceAlignment);
}

absl::Status CheckOverlaps(const Program& program,
                           absl::Span<void* const> ports, void* workspace) {
  absl::InlinedVector<Extent, 16> extents;
  extents.push_back({reinterpret_cast<uintptr_t>(workspace),
                     program.workspace_size, nullptr});
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = program.ports[i];
    const bool scalar = port.role == Role::kScalar;
    extents.push_back({reinterpret_cast<uintptr_t>(ports[i]),
                       scalar ? 0 : program.port_bytes[i], &port});
    if (port.aliases == kNone) continue;
    if (ports[i] != ports[port.aliases]) {
      return Invalid("%s aliases %s, so both must have one address",
                     Label(&port), Label(&program.ports[port.aliases]));
    }
    extents[port.aliases + 1].size = 0;  // The output stands for both.
  }
  extents.erase(std::ranges::remove(extents, 0, &Extent::size).begin(),
                extents.end());
  std::ranges::sort(extents, {}, &Extent::start);

  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->start < a->start + a->size;
         ++b) {
      // Slices of one packed tensor lie in each other's gaps.
      const bool interleaved =
          a->has_gaps() && b->has_gaps() && a->start != b->start;
      if ((a->written() || b->written()) && !interleaved) {
        return Invalid("%s overlaps %s, and the graph declares no such alias",
                       Label(a->port), Label(b->port));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace sednn
