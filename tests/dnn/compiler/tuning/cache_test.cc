// The cache folder: what travels, what is pruned, and what faults cost.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "dnn/compiler/tuning/cache_folder.h"
#include "support/file.h"
#include "tests/harness/harness.h"
#include "tests/harness/planted_dnn.h"

namespace sednn {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class CacheTest : public DeviceTest {
 protected:
  // Each device has an entry of its own.
  absl::StatusOr<Executable> Tune(std::string device = "a") {
    return PlantedDnn(behaviors_, std::move(device))
        .Compile(Parse(kNegation), options_);
  }

  CacheFolder Folder() const { return CacheFolder(options_.cache_directory); }

  std::vector<std::string> Devices() const {
    std::vector<std::string> devices;
    const auto entries = Folder().List();
    for (const CacheFolder::Summary& entry : entries.value())
      devices.push_back(entry.key.substr(0, entry.key.find('|')));
    return devices;
  }

  int64_t Files() const {
    return std::distance(fs::directory_iterator(path_), {});
  }

  // Expects a right result in spite of a fault, and gives the warnings.
  std::string TuneThroughAFault(std::string device = "a") {
    testing::internal::CaptureStderr();
    const absl::StatusOr<Executable> executable = Tune(std::move(device));
    std::string warnings = testing::internal::GetCapturedStderr();
    EXPECT_OK(executable.ok() ? CheckAgainstReference(*executable, *stream_)
                              : executable.status());
    return warnings;
  }

  std::vector<Behavior> behaviors_ = {kCompiles};
  std::string path_ = FreshDirectory() + "/cache";
  CompileOptions options_ = {.cache_directory = path_, .engines = {"planted"}};
};

TEST_F(CacheTest, ListsWinnersInAPrivateFolder) {
  behaviors_ = {kSlow, kCompiles};
  ASSERT_OK(Tune());
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_all);
  ASSERT_OK_AND_ASSIGN(const auto entries, Folder().List());
  ASSERT_EQ(entries.size(), 1);
  EXPECT_THAT(entries[0].ops, ElementsAre("neg"));
  EXPECT_EQ(entries[0].winner.value_or(Plan()).id, kCompiles);
  EXPECT_EQ(entries[0].effort, Tuning::kDefault);
}

TEST_F(CacheTest, AnExportIsSortedAndServesAnotherFolder) {
  for (const char* device : {"c", "a", "b"}) ASSERT_OK(Tune(device));
  const CacheFolder source = Folder();
  const std::string text = source.Export(/*as_text=*/true).value();
  EXPECT_LT(text.find("key: \"a|"), text.find("key: \"b|"));
  EXPECT_LT(text.find("key: \"b|"), text.find("key: \"c|"));
  const std::string binary = source.Export(/*as_text=*/false).value();
  options_.require_cached = true;
  for (const std::string& exported :
       {binary, text,
        "\xEF\xBB\xBF" +
            absl::StrReplaceAll(text, {{"\n", "\r\n"}, {"  ", "\t"}})}) {
    options_.cache_directory = FreshDirectory();
    EXPECT_EQ(Folder().Import(exported).value(), 3);
    EXPECT_OK(Tune("b"));
    EXPECT_TRUE(Folder().Export(/*as_text=*/false).value() == binary);
  }
}

TEST_F(CacheTest, AnImportTakesNothingOfADamagedFileAndKeepsBetterEntries) {
  for (const char* device : {"a", "b"}) ASSERT_OK(Tune(device));
  const std::string text = Folder().Export(/*as_text=*/true).value();
  const std::string binary = Folder().Export(/*as_text=*/false).value();
  options_.cache_directory = FreshDirectory();
  std::string flipped = binary;
  flipped[binary.size() / 4] ^= 1;  // Inside a kernel.
  EXPECT_ERROR(Folder().Import(flipped), kInvalidArgument, "checksum");
  EXPECT_ERROR(Folder().Import(binary.substr(0, 1000)), kInvalidArgument,
               "cut short");
  EXPECT_ERROR(Folder().Import(text.substr(0, text.rfind("entries {"))),
               kInvalidArgument, "cut short");
  EXPECT_ERROR(Folder().Import("version: 2"), kInvalidArgument, "version 2");
  EXPECT_ERROR(Folder().Import("\n\nversoin: 1"), kInvalidArgument, "line 3");
  EXPECT_THAT(Devices(), testing::IsEmpty());

  options_.tuning = Tuning::kFull;
  ASSERT_OK(Tune("a"));
  EXPECT_EQ(Folder().Import(binary).value(), 1);
  EXPECT_EQ(Tune("a")->candidates_timed(), 0);
}

TEST_F(CacheTest, TheLimitRemovesWhatWasUsedLongestAgoAndNothingElse) {
  options_.cache_size_limit = 600 << 10;  // Two entries.
  for (const char* device : {"a", "b"}) ASSERT_OK(Tune(device));
  const std::string draft =
      fs::directory_iterator(path_)->path().string() + ".1.tmp";
  for (const std::string& path : {draft, path_ + "/notes.tuning"})
    ASSERT_OK(WriteFile(path, "text"));
  for (const auto& file : fs::directory_iterator(path_))
    fs::last_write_time(file,
                        fs::last_write_time(file) - std::chrono::hours(2));
  for (const char* device : {"a", "c"}) ASSERT_OK(Tune(device));
  EXPECT_THAT(Devices(), ElementsAre("a", "c"));
  EXPECT_FALSE(fs::exists(draft));
  EXPECT_EQ(Folder().Prune(0)->files, 2);
  EXPECT_EQ(Files(), 1);
}

TEST_F(CacheTest, AFlippedByteCostsAWarningAndTheEntryHeals) {
  behaviors_ = {kQuick};
  ASSERT_OK(Tune());
  const std::string entry = fs::directory_iterator(path_)->path();
  const std::string intact = ReadFile(entry).value();
  for (size_t i = 0; i < intact.size(); ++i) {
    std::string bytes = intact;
    bytes[i] ^= 4;
    ASSERT_OK(WriteFile(entry, bytes));
    EXPECT_THAT(TuneThroughAFault(), HasSubstr("not loaded")) << i;
    EXPECT_EQ(Tune()->cache_hits(), 1);
  }
}

TEST_F(CacheTest, AFullDiskCostsAWarningAndLeavesNoFile) {
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  const rlimit small = {100 << 10, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const std::string warnings = TuneThroughAFault();
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(warnings, HasSubstr("not saved"));
  EXPECT_EQ(Files(), 0);
}

// Makes permissions bind this thread, even as root.
auto WithoutCapabilities() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> usual = {};
  syscall(SYS_capget, &header, usual.data());
  auto none = usual;
  none[0].effective = none[1].effective = 0;
  syscall(SYS_capset, &header, none.data());
  return absl::Cleanup(
      [header, usual] { syscall(SYS_capset, &header, usual.data()); });
}

TEST_F(CacheTest, AReadOnlyFolderServesItsEntriesAndWarnsOfNewOnes) {
  ASSERT_OK(Tune("a"));
  fs::permissions(path_, fs::perms::owner_write, fs::perm_options::remove);
  const absl::Cleanup unlock = [&] {
    fs::permissions(path_, fs::perms::owner_all);
  };
  const auto restore = WithoutCapabilities();
  EXPECT_EQ(Tune("a")->cache_hits(), 1);
  EXPECT_EQ(TuneThroughAFault("a"), "");
  EXPECT_THAT(TuneThroughAFault("b"), HasSubstr("Permission denied"));
  EXPECT_THAT(Devices(), ElementsAre("a"));
}

TEST_F(CacheTest, KilledWritersLoseNoFinishedEntry) {
  constexpr int kAtOnce = 8;
  constexpr int kKills = 200;
  constexpr int kEntriesPerWriter = 6;
  struct Writer {
    pid_t process;
    int pipe;  // Gets a byte for each entry that is finished.
    int number;
  };
  // Writers that run together meet on half of their entries.
  const auto device = [](int writer, int entry) {
    return entry % 2 == 0
               ? absl::StrCat("own ", writer, " ", entry)
               : absl::StrCat("shared ", writer / kAtOnce, " ", entry);
  };
  const auto start = [&](int number) {
    std::array<int, 2> ends = {};
    EXPECT_EQ(pipe(ends.data()), 0);
    const pid_t process = fork();
    if (process == 0) {
      for (int entry = 0; entry < kEntriesPerWriter; ++entry) {
        if (!Tune(device(number, entry)).ok() || write(ends[1], "", 1) != 1)
          _exit(1);
      }
      // Then it writes its entries over again, so that many kills hit a write.
      const CacheFolder own(FreshDirectory());
      options_.cache_directory = own.path();
      if (!Tune(device(number, 0)).ok()) _exit(1);
      const std::string exported = own.Export(/*as_text=*/false).value();
      while (CacheFolder(path_).Import(exported).ok()) {
      }
      _exit(1);
    }
    close(ends[1]);
    return Writer{process, ends[0], number};
  };

  options_.tuning = Tuning::kOff;
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  std::vector<Writer> writers;
  std::set<std::string> finished;
  for (int started = 0; started < kKills || !writers.empty();) {
    while (started < kKills && writers.size() < kAtOnce)
      writers.push_back(start(started++));
    absl::SleepFor(absl::Microseconds(random() % 10'000));
    std::swap(writers[random() % writers.size()], writers.back());
    const Writer victim = writers.back();
    writers.pop_back();
    ASSERT_GT(victim.process, 0);
    kill(victim.process, SIGKILL);
    int status = 0;
    waitpid(victim.process, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        << "a writer failed";
    std::array<char, kEntriesPerWriter> bytes = {};
    const ssize_t count = read(victim.pipe, bytes.data(), bytes.size());
    close(victim.pipe);
    for (int entry = 0; entry < count; ++entry)
      finished.insert(device(victim.number, entry));
  }

  EXPECT_FALSE(finished.empty());
  testing::internal::CaptureStderr();
  EXPECT_THAT(Devices(), testing::IsSupersetOf(finished));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "")
      << "an entry is damaged";
  RecordProperty("finished", static_cast<int>(finished.size()));
  RecordProperty("drafts", static_cast<int>(Files() - std::ssize(Devices())));
  options_.require_cached = true;
  for (const std::string& name : finished) EXPECT_OK(Tune(name));
  fs::remove_all(path_);
}

}  // namespace
}  // namespace sednn
