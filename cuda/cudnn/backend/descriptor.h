// cuDNN's backend descriptors, typed. An attribute carries its descriptor's
// kind and its C type, from which the type tag follows, so no caller writes a
// tag or a count, and a mismatch does not compile.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cuda/runtime/vendor_apis.h"

namespace sednn::gpu::cudnn {

using Kind = cudnnBackendDescriptorType_t;

// The functions of cuDNN, which must have been imported.
const CudnnApi& Api();

// What cuDNN cannot do, or finds malformed, is a decline.
absl::Status ToStatus(cudnnStatus_t status, std::string_view action);

// Calls a function of `api`, and names it in an error.
#define CUDNN_CALL(api, function, ...) \
  ::sednn::gpu::cudnn::ToStatus((api).function(__VA_ARGS__), #function)

template <Kind K, typename T>
struct Attribute {
  cudnnBackendAttributeName_t id;
  std::string_view name;
};

// Shared, and keeps the first error of its setters for `Finalize` to return.
class AnyDescriptor {
 public:
  explicit AnyDescriptor(Kind kind);

  cudnnBackendDescriptor_t raw() const { return state_->raw; }
  absl::Status Finalize() const;

 protected:
  void SetRaw(cudnnBackendAttributeName_t id, std::string_view name,
              cudnnBackendAttributeType_t tag, size_t count,
              const void* values) const;
  // Finalizes `others` if need be, and keeps them alive.
  void Link(cudnnBackendAttributeName_t id, std::string_view name,
            const std::vector<AnyDescriptor>& others) const;
  // Returns the count; with a capacity of 0, an upper bound.
  absl::StatusOr<int64_t> GetRaw(cudnnBackendAttributeName_t id,
                                 std::string_view name,
                                 cudnnBackendAttributeType_t tag,
                                 int64_t capacity, void* values) const;

 private:
  struct State {
    ~State();

    cudnnBackendDescriptor_t raw = nullptr;
    absl::Status status;
    bool finalized = false;
    std::vector<AnyDescriptor> linked;
  };

  std::shared_ptr<State> state_;
};

template <typename T>
extern const cudnnBackendAttributeType_t kTag;  // Undefined for other types.

#define SEDNN_TAG(type, tag) \
  template <>                \
  inline constexpr cudnnBackendAttributeType_t kTag<type> = CUDNN_TYPE_##tag
SEDNN_TAG(bool, BOOLEAN);
SEDNN_TAG(char, CHAR);
SEDNN_TAG(int32_t, INT32);
SEDNN_TAG(int64_t, INT64);
SEDNN_TAG(float, FLOAT);
SEDNN_TAG(double, DOUBLE);
SEDNN_TAG(void*, VOID_PTR);
SEDNN_TAG(cudnnHandle_t, HANDLE);
SEDNN_TAG(cudnnDataType_t, DATA_TYPE);
SEDNN_TAG(cudnnFraction_t, FRACTION);
SEDNN_TAG(cudnnConvolutionMode_t, CONVOLUTION_MODE);
SEDNN_TAG(cudnnPointwiseMode_t, POINTWISE_MODE);
SEDNN_TAG(cudnnNanPropagation_t, NAN_PROPOGATION);
SEDNN_TAG(cudnnReduceTensorOp_t, REDUCTION_OPERATOR_TYPE);
SEDNN_TAG(cudnnResampleMode_t, RESAMPLE_MODE);
SEDNN_TAG(cudnnPaddingMode_t, PADDING_MODE);
SEDNN_TAG(cudnnRngDistribution_t, RNG_DISTRIBUTION);
SEDNN_TAG(cudnnBackendNormMode_t, NORM_MODE);
SEDNN_TAG(cudnnBackendNormFwdPhase_t, NORM_FWD_PHASE);
SEDNN_TAG(cudnnGenStatsMode_t, GENSTATS_MODE);
SEDNN_TAG(cudnnBnFinalizeStatsMode_t, BN_FINALIZE_STATS_MODE);
SEDNN_TAG(cudnnBackendTensorReordering_t, TENSOR_REORDERING_MODE);
#if CUDNN_VERSION >= 91500
SEDNN_TAG(cudnnMoeGroupedMatmulMode_t, MOE_GROUPED_MATMUL_MODE);
#endif
SEDNN_TAG(cudnnBackendHeurMode_t, HEUR_MODE);
SEDNN_TAG(cudnnBackendKnobType_t, KNOB_TYPE);
SEDNN_TAG(cudnnBackendNumericalNote_t, NUMERICAL_NOTE);
SEDNN_TAG(cudnnBackendBehaviorNote_t, BEHAVIOR_NOTE);
#undef SEDNN_TAG

template <Kind K>
class Descriptor : public AnyDescriptor {
 public:
  Descriptor() : AnyDescriptor(K) {}

  template <typename T>
  const Descriptor& SetAll(
      Attribute<K, T> attribute,
      absl::Span<const std::type_identity_t<T>> values) const {
    if constexpr (std::is_base_of_v<AnyDescriptor, T>) {
      Link(attribute.id, attribute.name, {values.begin(), values.end()});
    } else {
      SetRaw(attribute.id, attribute.name, kTag<T>, values.size(),
             static_cast<const void*>(values.data()));
    }
    return *this;
  }

  template <typename T>
  const Descriptor& Set(Attribute<K, T> attribute,
                        const std::type_identity_t<T>& value) const {
    return SetAll(attribute, absl::MakeConstSpan(&value, 1));
  }

  // Without a `capacity`, asks cuDNN for one.
  template <typename T>
  absl::StatusOr<std::vector<T>> GetAll(Attribute<K, T> attribute,
                                        int64_t capacity = 0) const {
    const auto get = [&](int64_t count, void* values) {
      if constexpr (std::is_base_of_v<AnyDescriptor, T>) {
        return GetRaw(attribute.id, attribute.name,
                      CUDNN_TYPE_BACKEND_DESCRIPTOR, count, values);
      } else {
        return GetRaw(attribute.id, attribute.name, kTag<T>, count, values);
      }
    };
    absl::StatusOr<int64_t> count = capacity > 0 ? capacity : get(0, nullptr);
    if (!count.ok()) return count.status();
    std::vector<T> values(*count);
    if (values.empty()) return values;
    if constexpr (std::is_base_of_v<AnyDescriptor, T>) {
      std::vector<cudnnBackendDescriptor_t> slots;
      slots.reserve(values.size());
      for (const T& value : values) slots.push_back(value.raw());
      count = get(*count, static_cast<void*>(slots.data()));
    } else {
      count = get(*count, values.data());
    }
    if (!count.ok()) return count.status();
    values.resize(std::min<size_t>(*count, values.size()));
    return values;
  }

  template <typename T>
  absl::StatusOr<T> Get(Attribute<K, T> attribute) const {
    absl::StatusOr<std::vector<T>> values = GetAll(attribute, 1);
    if (!values.ok()) return values.status();
    if (values->empty()) return absl::InternalError(attribute.name);
    return values->front();
  }
};

}  // namespace sednn::gpu::cudnn
