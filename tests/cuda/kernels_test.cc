// The precompiled kernels past what a small case reaches, and groups over real
// IPC and NCCL.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <filesystem>

#include "absl/time/clock.h"
#include "cuda/groupbn.h"
#include "cuda/nccl_exchange.h"
#include "dnn/compiler/compiler.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "support/file.h"
#include "tests/conformance/cases.h"
#include "tests/harness/group.h"

namespace sednn::gpu {
namespace {

using KernelsTest = DeviceTest;

// On few multiprocessors, rings wrap round and pixels are read again.
TEST_F(KernelsTest, EveryPlanHoldsOnFewMultiprocessors) {
  int plans_run = 0;
  for (const Case& c : AllCases()) {
    for (const std::string engine :
         {"kernel_row_norm", "kernel_batch_norm", "kernel_decode"}) {
      if (!c.Requires(engine, dnn_->target().device)) continue;
      const Graph graph = Parse(c.text);
      const std::vector<Tensor> inputs = c.Inputs(graph);
      const std::vector<Tensor> want = EvaluateInF64(graph, inputs).value();
      CompileOptions options = ByRule({engine, "kernel"});
      for (const int count : {1, 3}) {
        options.sm_count = count;
        options.plan.reset();
        ASSERT_OK_AND_ASSIGN(const auto plans,
                             ListPlans(dnn_->target(), graph, options));
        for (const Plan& plan : plans) {
          if (plan.engine != engine) continue;
          options.plan = plan;
          ASSERT_OK_AND_ASSIGN(const Executable executable,
                               dnn_->Compile(graph, options));
          EXPECT_OK(CheckExecutable(executable, *stream_, inputs, want))
              << c.name << " " << plan.ToString();
          ++plans_run;
        }
      }
    }
  }
  EXPECT_GT(plans_run, 50);
}

TEST_F(KernelsTest, ABatchNormLargerThanItsRingMatches) {
  const JoinedBatch batch({9001}, 24, JoinedBatch::kAddRelu);
  JoinedBatch::Rank rank(
      batch, 0, *executor_,
      {.cta_launch_margin = dnn_->target().device.core_count - 2});
  ASSERT_OK(rank.Step(rank.stream()));
  EXPECT_OK(rank.Check(0));
}

TEST_F(KernelsTest, AnswersApexsQueries) {
  for (const auto occupancy :
       {BnFwdNhwcOccupancy, BnBwdNhwcOccupancy, BnAddReluFwdNhwcOccupancy,
        BnAddReluBwdNhwcOccupancy})
    EXPECT_EQ(occupancy(*executor_).value(), 1);
  EXPECT_EQ(GetBufferSize(2).value(),
            dnn::PeerGroup::NewMailbox(*executor_, 4)->address().size());
  EXPECT_ERROR(GetBufferSize(4), kInvalidArgument, "[0, 3]");
  RemoteData remote(*executor_);
  EXPECT_ERROR(remote.GetRemoteDataPtr({}), kInternal, "cudaIpcOpenMemHandle");
  EXPECT_ERROR(remote.CloseRemoteData({}), kInvalidArgument, "not open");
}

TEST_F(KernelsTest, NcclServesAGroupOfOne) {
  const absl::StatusOr<NcclExchange::Id> id = NcclExchange::NewId();
  if (absl::IsFailedPrecondition(id.status()))
    GTEST_SKIP() << id.status().message();
  ASSERT_OK_AND_ASSIGN(const auto nccl,
                       NcclExchange::Create(*executor_, id.value(), 0, 1));
  const JoinedBatch batch({77}, 40, JoinedBatch::kAddRelu);
  JoinedBatch::Rank rank(batch, 0, *executor_, {.exchange = nccl.get()});
  ASSERT_OK(rank.Step(rank.stream()));
  EXPECT_OK(rank.Check(0));
  const auto commands = NewCommands();
  ASSERT_OK(commands->CreateTracedCommand(
      [&](Stream& on) { return rank.Step(on); }, {}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(rank.Feed(1));
  ASSERT_OK(commands->Submit(rank.stream()));
  EXPECT_OK(rank.Check(1));
}

// Two processes swap bytes through files.
absl::StatusOr<std::string> Swap(const std::string& prefix, int rank,
                                 std::string_view bytes) {
  RETURN_IF_ERROR(WriteFile(absl::StrCat(prefix, rank), bytes));
  const std::string theirs = absl::StrCat(prefix, 1 - rank);
  const absl::Time deadline = absl::Now() + absl::Minutes(2);
  while (!std::filesystem::exists(theirs) && absl::Now() < deadline)
    absl::SleepFor(absl::Milliseconds(10));
  return ReadFile(theirs);
}

// Starts this program on the running test alone.
pid_t StartPeer(const std::string& folder) {
  const testing::TestInfo& test =
      *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = "/proc/self/exe";
  std::string filter =
      absl::StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name());
  std::string variable = "SEDNN_TEST_PEER=" + folder;
  char* const arguments[] = {program.data(), filter.data(), nullptr};
  std::vector<char*> variables = {variable.data()};
  for (char** own = environ; *own != nullptr; ++own) {
    if (!std::string_view(*own).starts_with("GTEST_"))
      variables.push_back(*own);
  }
  variables.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO,
                                   (folder + "/log").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t pid = 0;
  EXPECT_EQ(posix_spawn(&pid, program.c_str(), &actions, nullptr, arguments,
                        variables.data()),
            0);
  posix_spawn_file_actions_destroy(&actions);
  return pid;
}

TEST_F(KernelsTest, TwoProcessesFormAGroupOverIpc) {
  const char* const given = std::getenv("SEDNN_TEST_PEER");
  const int own = given != nullptr;
  const std::string folder = given ? given : FreshDirectory();
  const pid_t child = given ? 0 : StartPeer(folder);

  ASSERT_OK_AND_ASSIGN(const DeviceBuffer mailbox,
                       dnn::PeerGroup::NewMailbox(*executor_, 2));
  ASSERT_OK_AND_ASSIGN(IpcHandle handle,
                       ExportData(*executor_, mailbox.address()));
  ASSERT_OK_AND_ASSIGN(
      const std::string theirs,
      Swap(folder + "/handle", own, {handle.data(), handle.size()}));
  std::ranges::copy(theirs, handle.begin());
  RemoteData remote(*executor_);
  ASSERT_OK_AND_ASSIGN(void* const mapped, remote.GetRemoteDataPtr(handle));
  EXPECT_EQ(remote.GetRemoteDataPtr(handle, 8).value(),
            static_cast<char*>(mapped) + 8);
  ASSERT_OK(remote.CloseRemoteData(handle));
  std::vector<DeviceAddressBase> mailboxes(
      2, DeviceAddressBase(mapped, mailbox.address().size()));
  mailboxes[own] = mailbox.address();
  ASSERT_OK_AND_ASSIGN(const auto peers,
                       dnn::PeerGroup::Create(*executor_, own, mailboxes));

  const JoinedBatch batch({200, 31}, 72, JoinedBatch::kAddRelu);
  JoinedBatch::Rank rank(batch, own, *executor_, {.peers = &peers});
  ASSERT_OK(rank.Step(rank.stream()));
  EXPECT_OK(rank.Check(0));
  const auto commands = NewCommands();
  ASSERT_OK(commands->CreateTracedCommand(
      [&](Stream& on) { return rank.Step(on); }, {}));
  ASSERT_OK(commands->Finalize());
  for (int i = 1; i <= 30; ++i) {
    ASSERT_OK(rank.Feed(i % JoinedBatch::kVariants));
    ASSERT_OK(commands->Submit(rank.stream()));
    ASSERT_OK(rank.Check(i % JoinedBatch::kVariants));
  }
  EXPECT_OK(peers.Check(rank.stream()));
  EXPECT_OK(remote.CloseRemoteData(handle));
  EXPECT_ERROR(remote.CloseRemoteData(handle), kInvalidArgument, "not open");
  ASSERT_OK(Swap(folder + "/done", own, ""));
  if (given) return;
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << ReadFile(folder + "/log").value_or("");
}

}  // namespace
}  // namespace sednn::gpu
