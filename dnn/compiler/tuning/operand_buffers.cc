#include "dnn/compiler/tuning/operand_buffers.h"

#include <algorithm>
#include <cstring>

#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int64_t kGuardSize = 64 << 10;
constexpr uint8_t kPoison = 0xFF;

absl::Status Download(Stream& stream, DeviceAddressBase from, void* to) {
  RETURN_IF_ERROR(stream.Memcpy(to, from, from.size()));
  return stream.BlockHostUntilDone();
}

}  // namespace

absl::StatusOr<GuardedBuffer> GuardedBuffer::Create(Stream& stream,
                                                    const Allocator& allocate,
                                                    int64_t size,
                                                    int alignment) {
  const int64_t start = kGuardSize + alignment % 256;
  GuardedBuffer buffer;
  ASSIGN_OR_RETURN(buffer.memory_, allocate(start + size + kGuardSize));
  buffer.address_ = buffer.memory_.address().GetByteSlice(start, size);
  RETURN_IF_ERROR(buffer.Poison(stream));
  // The memory may be freed as soon as this returns.
  RETURN_IF_ERROR(stream.BlockHostUntilDone());
  return buffer;
}

absl::Status GuardedBuffer::Poison(Stream& stream) const {
  DeviceAddressBase all = memory_.address();
  return stream.Memset(&all, kPoison, all.size());
}

absl::Status GuardedBuffer::CheckGuards(Stream& stream) const {
  if (address_.is_null()) return absl::OkStatus();
  auto* const start = static_cast<char*>(address_.opaque());
  std::vector<uint8_t> guard(kGuardSize);
  for (char* const zone : {start - kGuardSize, start + address_.size()}) {
    RETURN_IF_ERROR(
        Download(stream, DeviceAddressBase(zone, kGuardSize), guard.data()));
    if (guard != std::vector(kGuardSize, kPoison)) {
      return absl::DataLossError(absl::StrCat(
          "memory ", zone < start ? "before" : "after", " it was written"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OperandBuffers> OperandBuffers::Create(
    Stream& stream, const Allocator& allocate, const Graph& graph,
    const std::vector<int>& alignments) {
  OperandBuffers result(stream, graph);
  for (size_t i = 0; i < result.ports_.size(); ++i) {
    const Port& port = result.ports_[i];
    if (port.role == Role::kScalar || port.aliases != kNone) continue;
    ASSIGN_OR_RETURN(
        result.buffers_[i],
        WithContext(
            Describe("operand", port.name),
            GuardedBuffer::Create(stream, allocate, port.bytes(),
                                  alignments.empty() ? 256 : alignments[i])));
  }
  return result;
}

DeviceAddressBase OperandBuffers::address(int port) const {
  if (ports_[port].aliases != kNone) return address(ports_[port].aliases);
  if (ports_[port].role != Role::kScalar) return buffers_[port].address();
  return DeviceAddressBase(const_cast<int64_t*>(&scalars_[port]),
                           ports_[port].bytes());
}

std::vector<DeviceAddressBase> OperandBuffers::AddressesWhere(
    bool (*chosen)(Role)) const {
  std::vector<DeviceAddressBase> addresses;
  for (int i = 0; i < std::ssize(ports_); ++i) {
    if (chosen(ports_[i].role)) addresses.push_back(address(i));
  }
  return addresses;
}

std::vector<DeviceAddressBase> OperandBuffers::all() const {
  return AddressesWhere([](Role) { return true; });
}

std::vector<DeviceAddressBase> OperandBuffers::weights() const {
  return AddressesWhere([](Role role) { return role == Role::kWeight; });
}

std::vector<DeviceAddressBase> OperandBuffers::operands() const {
  return AddressesWhere([](Role role) { return role != Role::kWeight; });
}

absl::Status OperandBuffers::Upload(int port,
                                    absl::Span<const std::byte> bytes) {
  DeviceAddressBase to = address(port);
  if (ports_[port].role == Role::kScalar) {
    std::memcpy(to.opaque(), bytes.data(), bytes.size());
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(stream_->Memcpy(&to, bytes.data(), bytes.size()));
  return stream_->BlockHostUntilDone();
}

absl::Status OperandBuffers::Write(int port, const Tensor& tensor) {
  const Port& to = ports_[port];
  if (tensor.type() != to.type) {
    return Invalid("\"%s\" is %v, got %v", to.name, to.type, tensor.type());
  }
  if (to.strides == tensor.view().strides) return Upload(port, tensor.bytes());
  std::vector<std::byte> staged(to.bytes(), std::byte{kPoison});
  CopyElements(tensor.view(), {to.type, to.strides, staged.data()});
  return Upload(port, staged);
}

absl::StatusOr<Tensor> ReadPort(Stream& stream, const Port& port,
                                void* address) {
  if (port.role == Role::kScalar)
    return Tensor({port.type, {}, address}, port.type.dtype);
  std::vector<std::byte> staged(port.bytes());
  RETURN_IF_ERROR(Download(stream, DeviceAddressBase(address, staged.size()),
                           staged.data()));
  return Tensor({port.type, port.strides, staged.data()}, port.type.dtype);
}

absl::StatusOr<Tensor> OperandBuffers::Read(int port) const {
  return ReadPort(*stream_, ports_[port], address(port).opaque());
}

absl::StatusOr<std::vector<Tensor>> OperandBuffers::ReadOutputs() const {
  std::vector<Tensor> outputs;
  for (int i = 0; i < std::ssize(ports_); ++i) {
    if (ports_[i].role != Role::kOutput) continue;
    ASSIGN_OR_RETURN(outputs.emplace_back(), Read(i));
  }
  return outputs;
}

absl::Status OperandBuffers::Fill(int port, const std::vector<double>& values) {
  const DType dtype = ports_[port].type.dtype;
  const DeviceAddressBase all = address(port);
  const int64_t count =
      std::min(std::ssize(values), ports_[port].bytes() * 8 / BitWidth(dtype));
  const Tensor pattern({dtype, {count}}, values);
  RETURN_IF_ERROR(Upload(port, pattern.bytes()));
  for (uint64_t done = pattern.bytes().size(); done < all.size(); done *= 2) {
    const uint64_t size = std::min(done, all.size() - done);
    DeviceAddressBase rest = all.GetByteSlice(done, size);
    RETURN_IF_ERROR(stream_->Memcpy(&rest, all, size));
  }
  return stream_->BlockHostUntilDone();
}

absl::Status OperandBuffers::PoisonAll() const {
  for (const GuardedBuffer& buffer : buffers_) {
    RETURN_IF_ERROR(buffer.Poison(*stream_));
  }
  return absl::OkStatus();
}

absl::Status OperandBuffers::CheckGuards() const {
  for (size_t i = 0; i < ports_.size(); ++i) {
    RETURN_IF_ERROR(WithContext(Describe("operand", ports_[i].name),
                                buffers_[i].CheckGuards(*stream_)));
  }
  return absl::OkStatus();
}

}  // namespace sednn
