#pragma once

#include <cstddef>
#include <cstdint>

namespace sednn {

// A range of device memory that it does not own. Null stands for an absent
// optional operand.
class DeviceAddressBase {
 public:
  DeviceAddressBase() = default;
  explicit DeviceAddressBase(void* opaque, uint64_t size = 0)
      : opaque_(opaque), size_(size) {}

  void* opaque() const { return opaque_; }
  uint64_t size() const { return size_; }  // In bytes.
  bool is_null() const { return opaque_ == nullptr; }

  // A slice that does not lie inside this range is null.
  DeviceAddressBase GetByteSlice(uint64_t offset, uint64_t size) const {
    if (offset > size_ || size > size_ - offset) return {};
    return DeviceAddressBase(static_cast<std::byte*>(opaque_) + offset, size);
  }

  bool operator==(const DeviceAddressBase&) const = default;

 private:
  void* opaque_ = nullptr;
  uint64_t size_ = 0;
};

// What an output's pointer holds, or a null address.
inline DeviceAddressBase AddressIn(const DeviceAddressBase* output) {
  return output == nullptr ? DeviceAddressBase() : *output;
}

template <typename T>
class DeviceAddress : public DeviceAddressBase {
 public:
  DeviceAddress() = default;
  explicit DeviceAddress(const DeviceAddressBase& bytes)
      : DeviceAddressBase(bytes) {}

  T* base() const { return static_cast<T*>(opaque()); }
  uint64_t ElementCount() const { return size() / sizeof(T); }

  DeviceAddress GetSlice(uint64_t offset, uint64_t count) const {
    if (offset > ElementCount() || count > ElementCount()) return {};
    return DeviceAddress(GetByteSlice(offset * sizeof(T), count * sizeof(T)));
  }
};

}  // namespace sednn
