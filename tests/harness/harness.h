#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dnn/compiler/target.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/dnn_support.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "support/status.h"

#define ASSERT_OK(...) \
  ASSERT_EQ(::sednn::StatusOf(__VA_ARGS__), absl::OkStatus())
#define EXPECT_OK(...) \
  EXPECT_EQ(::sednn::StatusOf(__VA_ARGS__), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)              \
  auto SEDNN_PASTE(result_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(SEDNN_PASTE(result_, __LINE__));           \
  target = *std::move(SEDNN_PASTE(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace sednn {

inline absl::Status StatusOf(absl::Status status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Whether `status` has that code, and a message that holds `text`.
testing::AssertionResult HasError(const absl::Status& status,
                                  absl::StatusCode code, std::string_view text);

#define EXPECT_ERROR(result, code, text)                   \
  EXPECT_TRUE(::sednn::HasError(::sednn::StatusOf(result), \
                                absl::StatusCode::code, text))

// Each fails the test, and gives an empty graph, if it does not parse.
Graph Parse(std::string_view text);
Graph Example(std::string_view name);

// No timing and no cache.
CompileOptions ByRule(std::vector<std::string> engines = {});

// An empty folder of the running test's own.
std::string FreshDirectory();

struct Conditions {
  int alignment = 16;
  // The least magnitude that errors are relative to, for data that may cancel.
  double magnitude = 0;
  // How much the data itself magnifies a rounding error.
  double condition_number = 1;
};

// Whether `got` is within rounding of `want`, for each output of the graph.
absl::Status CompareOutputs(const Executable& executable,
                            const std::vector<Tensor>& got,
                            const std::vector<Tensor>& want,
                            Conditions conditions = {});

// Runs directly and by replay, each on fresh, poisoned buffers. An input that
// no output aliases must keep its bytes.
absl::Status CheckExecutable(const Executable& executable, Stream& stream,
                             const std::vector<Tensor>& inputs,
                             const std::vector<Tensor>& want,
                             Conditions conditions = {});

// The same, on random inputs, against the reference.
absl::Status CheckAgainstReference(const Executable& executable, Stream& stream,
                                   Conditions conditions = {});

// The device under test, or null if it is absent. Each binary defines this.
StreamExecutor* TestExecutor();

// The plugin's engines, under the hardest conditions that the binary can make.
const Target& ConformanceTarget();

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    executor_ = TestExecutor();
    if (executor_ == nullptr) GTEST_SKIP() << "There is no GPU.";
    ASSERT_OK(executor_->DnnStatus());
    dnn_ = executor_->AsDnn();
    ASSERT_OK_AND_ASSIGN(stream_, executor_->CreateStream());
    scratch_ = std::make_unique<OwningScratchAllocator>(*executor_);
  }

  void TearDown() override {
    if (stream_ != nullptr) {
      EXPECT_OK(stream_->BlockHostUntilDone());
    }
  }

  // Device memory that lives as long as the test.
  template <typename T = float>
  DeviceAddressBase Upload(const std::vector<T>& values) {
    DeviceAddressBase address = Allocate(values.size() * sizeof(T));
    EXPECT_OK(
        executor_->SynchronousMemcpy(&address, values.data(), address.size()));
    return address;
  }

  DeviceAddressBase Allocate(int64_t bytes) {
    return scratch_->AllocateBytes(bytes).value();
  }

  // Waits for the stream first.
  template <typename T = float>
  std::vector<T> Download(DeviceAddressBase address) {
    std::vector<T> values(address.size() / sizeof(T));
    EXPECT_OK(stream_->BlockHostUntilDone());
    EXPECT_OK(
        executor_->SynchronousMemcpy(values.data(), address, address.size()));
    return values;
  }

  std::unique_ptr<CommandBuffer> NewCommands(
      CommandBuffer::Mode mode = CommandBuffer::Mode::kPrimary) {
    return executor_->CreateCommandBuffer(mode).value();
  }

  bool OnGpu() const {
    return executor_->GetDeviceDescription().compute_capability > 0;
  }

  StreamExecutor* executor_ = nullptr;
  dnn::DnnSupport* dnn_ = nullptr;
  std::unique_ptr<OwningScratchAllocator> scratch_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace sednn
