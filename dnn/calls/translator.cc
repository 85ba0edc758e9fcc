#include "dnn/calls/translator.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

absl::StatusOr<DType> ToDType(DataType type) {
  constexpr std::pair<DataType, DType> kTypes[] = {
      {DataType::kFloat, kF32},       {DataType::kDouble, kF64},
      {DataType::kHalf, kF16},        {DataType::kBF16, kBF16},
      {DataType::kInt8, kI8},         {DataType::kInt32, kI32},
      {DataType::kInt64, kI64},       {DataType::kF8E5M2, kF8E5M2},
      {DataType::kF8E4M3FN, kF8E4M3}, {DataType::kF4E2M1FN, kF4E2M1},
      {DataType::kF8E8M0FNU, kF8E8M0}};
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  return Invalid("DataType %d is not supported", static_cast<int>(type));
}

template <typename Descriptor>
Memory Strided(DataType type, const Descriptor& descriptor) {
  const Dims dims = descriptor.logical_dims();
  const Dims order = AxisOrder(descriptor.layout(), descriptor.ndims());
  Memory memory(type, dims, PackedStrides(dims, order));
  memory.status.Update(descriptor.status());
  if (order.empty())
    memory.status.Update(Invalid("layout %d is not supported",
                                 static_cast<int>(descriptor.layout())));
  return memory;
}

}  // namespace

Dims ToDims(absl::Span<const int64_t> list) {
  return {list.begin(), list.end()};
}

Memory::Memory(DataType type, Dims dims, std::optional<Dims> strides)
    : dims(std::move(dims)), strides(std::move(strides)) {
  const absl::StatusOr<DType> known = ToDType(type);
  dtype = known.value_or(kF32);
  status =
      known.ok() ? TensorType{dtype, this->dims}.Validate() : known.status();
}

Memory::Memory(const TensorDescriptor& tensor)
    : Memory(tensor.type(), tensor.dimensions(), tensor.GetLogicalStrides()) {
  status.Update(tensor.status());
}

Memory::Memory(DataType type, const BatchDescriptor& batch)
    : Memory(Strided(type, batch)) {
  if (batch.layout() == DataLayout::kBatchDepthYX4) Vectorize(4);
  if (batch.layout() == DataLayout::kBatchDepthYX32) Vectorize(32);
}

Memory::Memory(DataType type, const FilterDescriptor& filter)
    : Memory(Strided(type, filter)) {
  const bool reordered =
      filter.layout() == FilterLayout::kOutputInputYX32_CudnnReordered;
  if (filter.layout() == FilterLayout::kOutputInputYX4) Vectorize(4);
  if (filter.layout() == FilterLayout::kOutputInputYX32 || reordered)
    Vectorize(32);
  if (!reordered || !status.ok()) return;
  if (dims[0] % 32 != 0)
    status = Invalid(
        "a reordered filter needs a multiple of 32 outputs, got %d", dims[0]);
  // With k = 8 k0 + 2 k1 + k2 and c = 32 c0 + 4 c1 + c2, memory is
  // [c0][spatial][k0][k2][c1][k1][c2].
  tiles = {
      dims[1] / 32, Product(filter.spatial_size()), dims[0] / 8, 2, 8, 4, 4};
  order = {2, 5, 3, 0, 4, 6, 1};
}

Memory Memory::PerChannel(DataType type, const BatchDescriptor& batch,
                          int64_t channels) {
  const Memory given(type, batch.logical_dims());
  Memory row(type, Dims{channels});
  row.status.Update(batch.status());
  row.status.Update(given.status);
  if (row.status.ok() && (batch.feature_map_count() != channels ||
                          Product(given.dims) != channels)) {
    row.status =
        Invalid("its descriptor has dims %s, but there are %d channels",
                ToString(given.dims), channels);
  }
  return row;
}

Memory Memory::ReorderedBias(int64_t count) {
  Memory memory(DataType::kFloat, Dims{count});
  memory.tiles = {count / 32, 2, 4, 4};
  memory.order = {0, 2, 1, 3};
  return memory;
}

void Memory::Vectorize(int size) {
  if (dtype != kI8 || dims[1] % size != 0) {
    status.Update(
        Invalid("its layout needs int8 and a multiple of %d channels, got %v",
                size, TensorType{dtype, dims}));
  }
  if (!status.ok()) return;
  strides.reset();
  tiles = {dims[0], dims[1] / size,
           Product(absl::MakeConstSpan(dims).subspan(2)), size};
  order = {0, 1, 3, 2};
}

int64_t Translator::Uid(std::optional<int> position) {
  next_ = position.value_or(next_) + 1;
  return next_;
}

Value Translator::Input(const std::string& name, const Memory& memory,
                        std::optional<int> position) {
  Check(WithContext(name, memory.status));
  const Value stored = builder_.Input(
      name, memory.dtype, memory.tiles.empty() ? memory.dims : memory.tiles,
      {memory.strides, Uid(position)});
  return memory.tiles.empty()
             ? stored
             : Reshape(Transpose(stored, memory.order), memory.dims);
}

Value Translator::Scalar(const std::string& name) {
  return builder_.Scalar(name, kF32, {.uid = Uid({})});
}

void Translator::Output(const std::string& name, Value value,
                        const Memory& memory, std::optional<int> position) {
  Check(WithContext(name, memory.status));
  if (value.dims() != memory.dims) {
    Check(Invalid("the %s descriptor has dims %s, but the result has %s", name,
                  ToString(memory.dims), ToString(value.dims())));
  }
  value = Convert(value, memory.dtype);
  if (!memory.tiles.empty())
    value = Transpose(Reshape(value, Permute(memory.tiles, memory.order)),
                      InversePermutation(memory.order));
  builder_.Output(name, value, {memory.strides, Uid(position)});
}

Value Translator::Input(const std::string& name, const Memory& memory,
                        DeviceAddressBase address) {
  addresses_.push_back(address);
  return Input(name, memory);
}

void Translator::Output(const std::string& name, Value value,
                        const Memory& memory, DeviceAddressBase address) {
  addresses_.push_back(address);
  Output(name, value, memory);
}

void Translator::Update(const std::string& input, Value value) {
  builder_.Output("next " + input, value,
                  {.uid = -++updates_, .aliases = input});
}

void Translator::Allow(ActivationMode mode,
                       std::initializer_list<ActivationMode> allowed) {
  if (std::ranges::count(allowed, mode) == 0)
    Check(Invalid("ActivationMode %d is not supported by this call",
                  static_cast<int>(mode)));
}

Value Translator::Activate(ActivationMode mode, Value x, double limit) {
  const auto clamp = [&](double lower, double upper) {
    return Pointwise("relu", {x}, {{"lower", lower}, {"upper", upper}});
  };
  switch (mode) {
    case ActivationMode::kNone:
      return x;
    case ActivationMode::kSigmoid:
      return Pointwise("sigmoid", {x});
    case ActivationMode::kRelu:
      return Relu(x);
    case ActivationMode::kRelu6:
      return clamp(0, 6);
    case ActivationMode::kReluX:
      return clamp(0, limit);
    case ActivationMode::kTanh:
      return Pointwise("tanh", {x});
    case ActivationMode::kBandPass:
      return clamp(-limit, limit);
    case ActivationMode::kElu:
      return Pointwise("elu", {x});
    case ActivationMode::kLeakyRelu:
      return Pointwise("relu", {x}, {{"slope", limit}});
    case ActivationMode::kGeluExact:
      return Gelu(x);
  }
  Check(Invalid("ActivationMode %d is not supported", static_cast<int>(mode)));
  return x;
}

Value InFloat(Value x) { return Convert(x, x.dtype() == kF64 ? kF64 : kF32); }

std::optional<DType> ProductType(Value operand, bool exact) {
  return exact && ByteWidth(operand.dtype()) == 2 ? std::optional(kF32)
                                                  : std::nullopt;
}

}  // namespace sednn::dnn
