#pragma once

#include "dnn/compiler/tuning/operand_buffers.h"
#include "dnn/nhwc_batch_norm.h"
#include "tests/harness/harness.h"

namespace sednn {

// A training step of a batch norm on a batch that ranks share unequally.
class JoinedBatch {
 public:
  enum Tail : uint8_t { kPlain, kRelu, kAddRelu };
  // Inputs, which differ in x and dy.
  static constexpr int kVariants = 3;

  JoinedBatch(std::vector<int64_t> pixels, int64_t channels, Tail tail,
              DType dtype = kF32);

  // A capture cannot allocate, so this gives out what it took before.
  class SpareScratch final : public ScratchAllocator {
   public:
    explicit SpareScratch(StreamExecutor& executor)
        : memory_(ExecutorAllocator(executor)(kBytes).value()) {}

    int64_t GetMemoryLimitInBytes() override { return kBytes; }
    absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(int64_t) override {
      return DeviceAddress<uint8_t>(memory_.address());
    }

   private:
    static constexpr int64_t kBytes = 1 << 20;

    DeviceBuffer memory_;
  };

  // One rank's layer and memory.
  class Rank {
   public:
    // `options` say how it meets the others.
    Rank(const JoinedBatch& batch, int rank, StreamExecutor& executor,
         dnn::NhwcBatchNorm::Options options);

    Stream& stream() { return *stream_; }
    // Queues a copy of a variant to the inputs.
    absl::Status Feed(int variant);
    // Queues a forward and a backward.
    absl::Status Step(Stream& stream);
    absl::Status Evaluate();
    DeviceAddressBase operator[](std::string_view port) const;
    std::vector<double> Read(std::string_view port) const;
    // Against the reference on the joined batch.
    absl::Status Check(int variant,
                       std::vector<std::string_view> outputs = {}) const;

   private:
    int PortOf(std::string_view name) const;
    dnn::NhwcBatchNorm::Parameters parameters() const;

    const JoinedBatch& batch_;
    int rank_;
    Graph graph_;  // Only for its ports.
    SpareScratch scratch_;
    std::unique_ptr<dnn::NhwcBatchNorm> layer_;
    std::vector<OperandBuffers> buffers_;  // Its own, and then each variant.
    std::unique_ptr<Stream> stream_;
  };

  int ranks() const { return static_cast<int>(pixels_.size()); }

 private:
  Graph GraphFor(int64_t pixels) const;
  // The rank's rows of an image, or all of another tensor.
  Tensor Share(const Tensor& whole, int rank) const;

  std::vector<int64_t> pixels_;
  int64_t channels_;
  Tail tail_;
  DType dtype_;
  std::vector<std::vector<Tensor>> inputs_;
  std::vector<std::vector<Tensor>> outputs_;
};

}  // namespace sednn
