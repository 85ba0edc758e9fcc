#pragma once

#include <memory>

#include "dnn/dnn_support.h"
#include "dnn/exchange.h"

namespace sednn::dnn {

// The calls of apex's groupbn, for one layer on one rank. It keeps no
// statistics between calls. With an `exchange`, its calls must not overlap on
// the device.
class NhwcBatchNorm {
 public:
  struct Options {
    int64_t channels = 0;
    DataType type = DataType::kHalf;  // Of the images. All else is float [C].
    float momentum = 0.1F;
    float epsilon = 1e-5F;
    // At most one of these, which must outlive the layer. With neither, the
    // rank is alone.
    const PeerGroup* peers = nullptr;
    Exchange* exchange = nullptr;
    // The multiprocessors that training leaves free, for other streams.
    int cta_launch_margin = 0;
  };

  struct Call {
    Stream* stream = nullptr;
    int64_t pixels = 0;  // N H W, which may differ between ranks, and be 0.
    // If null, the layer keeps scratch memory for the stream until it is
    // destroyed. A capture cannot allocate that.
    ScratchAllocator* allocator = nullptr;
  };

  // Each call takes those that it needs.
  struct Parameters {
    DeviceAddressBase scale;
    DeviceAddressBase bias;
    DeviceAddressBase running_mean;
    DeviceAddressBase running_variance;
    DeviceAddressBase minibatch_mean;
    DeviceAddressBase minibatch_inv_std;
  };

  // Those of the parameters are the group's, divided by its ranks.
  struct Gradients {
    DeviceAddressBase dx;
    DeviceAddressBase dscale;
    DeviceAddressBase dbias;
  };

  // `dnn` must outlive it, and it the work that it has queued.
  static absl::StatusOr<std::unique_ptr<NhwcBatchNorm>> Create(
      const DnnSupport& dnn, const Options& options);
  ~NhwcBatchNorm();

  // Training writes the minibatch statistics, and updates the running ones. A
  // ReLU passes no gradient at 0.
  absl::Status BnFwdNhwc(const Call& call, DeviceAddressBase x,
                         const Parameters& parameters, bool fuse_relu,
                         DeviceAddressBase y);
  absl::Status BnFwdEvalNhwc(const Call& call, DeviceAddressBase x,
                             const Parameters& parameters, bool fuse_relu,
                             DeviceAddressBase y);
  absl::Status BnBwdNhwc(const Call& call, DeviceAddressBase x,
                         DeviceAddressBase dy, const Parameters& parameters,
                         bool fuse_relu, const Gradients& gradients);

  // y = relu(the norm of x + z). The bitmask has a bit for each element, in the
  // order of memory, which is set where y > 0.
  absl::Status BnAddReluFwdNhwc(const Call& call, DeviceAddressBase x,
                                DeviceAddressBase z,
                                const Parameters& parameters,
                                DeviceAddressBase bitmask, DeviceAddressBase y);
  absl::Status BnAddReluFwdEvalNhwc(const Call& call, DeviceAddressBase x,
                                    DeviceAddressBase z,
                                    const Parameters& parameters,
                                    DeviceAddressBase y);
  absl::Status BnAddReluBwdNhwc(const Call& call, DeviceAddressBase x,
                                DeviceAddressBase dy,
                                const Parameters& parameters,
                                DeviceAddressBase bitmask,
                                const Gradients& gradients,
                                DeviceAddressBase dz);

 private:
  class Translation;

  NhwcBatchNorm(const DnnSupport& dnn, const Options& options);

  Options options_;
  CompileOptions compile_options_;
  std::unique_ptr<ImmediateCalls> immediate_calls_;
  DeviceBuffer sums_;  // For an exchange.
};

}  // namespace sednn::dnn
