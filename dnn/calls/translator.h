#pragma once

#include <optional>
#include <string>

#include "dnn/graph/builder.h"
#include "dnn/ops/constant.h"
#include "dnn/tensor_descriptor.h"
#include "stream_executor/device_address.h"

namespace sednn::dnn {

// How a descriptor's logical tensor lies in memory. It keeps an error for
// later.
struct Memory {
  Memory(DataType type, const BatchDescriptor& batch);
  Memory(DataType type, const FilterDescriptor& filter);
  Memory(const TensorDescriptor& tensor);  // Implicit.
  // Row-major without strides.
  Memory(DataType type, Dims dims, std::optional<Dims> strides = std::nullopt);

  // A row of `channels` numbers, which `batch` must give as its feature maps.
  static Memory PerChannel(DataType type, const BatchDescriptor& batch,
                           int64_t channels);
  // The [K] floats that go with a reordered filter.
  static Memory ReorderedBias(int64_t count);

  absl::Status status;
  DType dtype = kF32;
  Dims dims;
  std::optional<Dims> strides;
  // Where no strides can describe it: row-major memory of these dims which,
  // with its axes taken in `order`, reshapes to `dims`.
  Dims tiles;
  Dims order;

 private:
  void Vectorize(int size);
};

// Builds a graph whose ports are a call's operands, by their positions. It
// keeps its first error.
class Translator {
 public:
  explicit Translator(std::string name) : builder_(std::move(name)) {}

  GraphBuilder& builder() { return builder_; }
  const absl::Status& status() const { return builder_.status(); }
  void Check(const absl::Status& status) { builder_.Fail(status); }

  // Without a position, a port takes the one after the last.
  Value Input(const std::string& name, const Memory& memory,
              std::optional<int> position = std::nullopt);
  // A float in host memory.
  Value Scalar(const std::string& name);
  // Converts to the memory's type, and fails unless the dims agree.
  void Output(const std::string& name, Value value, const Memory& memory,
              std::optional<int> position = std::nullopt);
  // For a call whose operands all come this way, these keep each address.
  Value Input(const std::string& name, const Memory& memory,
              DeviceAddressBase address);
  void Output(const std::string& name, Value value, const Memory& memory,
              DeviceAddressBase address);
  const std::vector<DeviceAddressBase>& addresses() const { return addresses_; }
  // Overwrites an input, and has no position of its own.
  void Update(const std::string& input, Value value);

  // Fails unless the call supports `mode`.
  void Allow(ActivationMode mode,
             std::initializer_list<ActivationMode> allowed);
  // `limit` is the bound of kReluX and kBandPass, or the slope of kLeakyRelu.
  Value Activate(ActivationMode mode, Value x, double limit);

  absl::StatusOr<Graph> Finish() && { return std::move(builder_).Build(); }

 private:
  int64_t Uid(std::optional<int> position);

  GraphBuilder builder_;
  std::vector<DeviceAddressBase> addresses_;
  int next_ = 0;
  int64_t updates_ = 0;
};

Dims ToDims(absl::Span<const int64_t> list);

// In float, if it is narrower or an integer.
Value InFloat(Value x);

// The type of a product's result. With `exact`, that of its accumulator; unset
// leaves it to the op, which chooses that only for operands below 16 bits.
std::optional<DType> ProductType(Value operand, bool exact);

}  // namespace sednn::dnn
