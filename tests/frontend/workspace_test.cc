// The workspaces that stand in for a client's. No work is queued, so a
// described GPU serves, with streams that have nothing but a handle.
#include <gmock/gmock.h>

#include <bit>
#include <thread>

#include "cli/device.h"
#include "frontend/core/staged_graph.h"
#include "stream_executor/host/host_platform.h"
#include "tests/frontend/script.h"

namespace sednn::frontend_test {
namespace {

// It allocates on the host.
class NamedStream : public Stream {
 public:
  explicit NamedStream(uintptr_t handle)
      : Stream(*host::GetHostPlatform().ExecutorForDevice(0)),
        handle_(handle) {}

  void* native_handle() const override { return std::bit_cast<void*>(handle_); }
  MOCK_METHOD(bool, ok, (), (const, override));
  MOCK_METHOD(absl::Status, RecordEvent, (Event*), (override));
  MOCK_METHOD(absl::Status, WaitFor, (Event*), (override));
  MOCK_METHOD(absl::Status, DoHostCallback, (std::function<void()>),
              (override));
  MOCK_METHOD(absl::Status, BlockHostUntilDone, (), (override));
  MOCK_METHOD(absl::StatusOr<std::unique_ptr<EventBasedTimer>>,
              CreateEventBasedTimer, (bool), (override));
  MOCK_METHOD(absl::Status, DoCopy, (void*, const void*, uint64_t), (override));
  MOCK_METHOD(absl::Status, DoFill, (void*, BitPattern, uint64_t), (override));
  MOCK_METHOD(absl::Status, DoLaunch,
              (const Kernel&, LaunchDimensions, const KernelArgs&), (override));

 private:
  uintptr_t handle_;
};

// The first product's result is stored in the workspace.
struct TwoProducts : Script {
  absl::StatusOr<std::shared_ptr<frontend::Launcher>> Built() {
    return staged_->Built(std::nullopt);
  }

  Tensor x = Input({1, 64, 64}, {});
  Tensor y = matmul(matmul(x, x, {}), x, {});
};

TEST(SpareWorkspaceTest, EachStreamHasItsOwn) {
  TwoProducts s;
  if (const auto device = cli::Device::Open("h200"); !device.ok())
    GTEST_SKIP() << device.status();
  s.set_device("h200");
  ASSERT_GOOD(s.Build({s.y}));
  const std::shared_ptr<frontend::Launcher> launcher = *s.Built();
  const auto spare = [&](uintptr_t handle, int64_t room = 0) {
    NamedStream stream(handle);
    return *launcher->SpareWorkspace(*launcher->built(), room, stream);
  };
  const auto in_another_thread = [&](uintptr_t handle) {
    std::shared_ptr<const DeviceBuffer> buffer;
    std::thread([&] { buffer = spare(handle); }).join();
    return buffer;
  };
  constexpr uintptr_t kCudaStreamPerThread = 2, kOrdinary = 4096;
  const auto ours = spare(kCudaStreamPerThread);
  ASSERT_NE(ours, nullptr);
  EXPECT_GE(ours->address().size(), sizeof(float) * 64 * 64);
  EXPECT_EQ(spare(kCudaStreamPerThread), ours);
  EXPECT_NE(in_another_thread(kCudaStreamPerThread), ours);
  EXPECT_NE(spare(kOrdinary), ours);
  EXPECT_EQ(in_another_thread(kOrdinary), spare(kOrdinary));
  EXPECT_EQ(spare(kOrdinary, s.get_workspace_size()), nullptr);
}

}  // namespace
}  // namespace sednn::frontend_test
