#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"
#include "stream_executor/stream_executor.h"

namespace sednn {

// Device memory between two guard zones, all filled with bytes that read as NaN
// in every float type.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;

  // The address is aligned to `alignment`, and to no more if that is below 256.
  static absl::StatusOr<GuardedBuffer> Create(Stream& stream,
                                              const Allocator& allocate,
                                              int64_t size,
                                              int alignment = 256);

  DeviceAddressBase address() const { return address_; }

  absl::Status Poison(Stream& stream) const;
  // `DataLoss` if a guard zone was written. Waits for the stream.
  absl::Status CheckGuards(Stream& stream) const;

 private:
  DeviceBuffer memory_;
  DeviceAddressBase address_;
};

// Memory for every port of a graph, for code that tunes, checks or tests. An
// aliased output shares its input's, and scalars lie on the host.
class OperandBuffers {
 public:
  // `alignments` has an entry per port, or none.
  static absl::StatusOr<OperandBuffers> Create(
      Stream& stream, const Allocator& allocate, const Graph& graph,
      const std::vector<int>& alignments = {});

  DeviceAddressBase address(int port) const;
  // Of all ports, of the weights alone, and of all but the weights.
  std::vector<DeviceAddressBase> all() const;
  std::vector<DeviceAddressBase> weights() const;
  std::vector<DeviceAddressBase> operands() const;

  // These lay a row-major tensor out to the port's strides, and back. Both
  // wait.
  absl::Status Write(int port, const Tensor& tensor);
  absl::StatusOr<Tensor> Read(int port) const;
  absl::StatusOr<std::vector<Tensor>> ReadOutputs() const;

  // Repeats `values` through the port's memory, which is quick at any size.
  absl::Status Fill(int port, const std::vector<double>& values);

  absl::Status PoisonAll() const;
  absl::Status CheckGuards() const;

 private:
  OperandBuffers(Stream& stream, const Graph& graph)
      : stream_(&stream),
        ports_(graph.ports()),
        buffers_(ports_.size()),
        scalars_(ports_.size()) {}

  std::vector<DeviceAddressBase> AddressesWhere(bool (*chosen)(Role)) const;
  absl::Status Upload(int port, absl::Span<const std::byte> bytes);

  Stream* stream_;
  std::vector<Port> ports_;
  std::vector<GuardedBuffer> buffers_;
  std::vector<int64_t> scalars_;
};

// Waits for the stream, and gives what a port at `address` then holds.
absl::StatusOr<Tensor> ReadPort(Stream& stream, const Port& port,
                                void* address);

}  // namespace sednn
