// Executables on other devices, and the files of every release.
#include <filesystem>

#include "dnn/compiler/tuning/cache_folder.h"
#include "dnn/io/graph_proto.h"
#include "support/file.h"
#include "tests/harness/harness.h"
#include "tests/harness/planted_dnn.h"

namespace sednn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using SavedWorkTest = DeviceTest;

std::string SavedWith(Behavior behavior) {
  return PlantedDnn({behavior})
      .Compile(Parse(kNegation), ByRule({"planted"}))
      .value()
      .Serialize();
}

TEST_F(SavedWorkTest, LoadingCompilesNothing) {
  PlantedDnn dnn({kQuick});
  dnn.on_compile = [] { ADD_FAILURE() << "a plan was compiled"; };
  ASSERT_OK_AND_ASSIGN(const Executable loaded,
                       dnn.Load(SavedWith(kCompiles), {.strict = true}));
  EXPECT_EQ(loaded.pieces()[0].plan.id, kCompiles);
  EXPECT_EQ(loaded.why_recompiled(), "");
}

TEST_F(SavedWorkTest, AnotherDeviceCompilesAgainWithinTheSavedWorkspace) {
  const PlantedDnn other({kGreedy, kSlow}, "another device");
  ASSERT_OK_AND_ASSIGN(const Executable loaded,
                       other.Load(SavedWith(kQuick), {.cache_directory = ""}));
  EXPECT_EQ(loaded.pieces()[0].plan.id, kSlow);
  EXPECT_EQ(loaded.workspace_size(), 0);
  EXPECT_THAT(
      loaded.why_recompiled(),
      HasSubstr("compiled for \"a device\", not for \"another device\""));
  EXPECT_OK(CheckAgainstReference(loaded, *stream_));

  EXPECT_ERROR(other.Load(SavedWith(kQuick), {.strict = true}),
               kFailedPrecondition, "not for \"another device\"");
  EXPECT_ERROR(PlantedDnn({kGreedy}, "another device")
                   .Load(SavedWith(kQuick), {.cache_directory = ""}),
               kFailedPrecondition, "above the limit of 0");
  EXPECT_THAT(PlantedDnn({kGreedy}, "another device")
                  .Load(SavedWith(kQuick),
                        {.may_grow_workspace = true, .cache_directory = ""})
                  .value()
                  .why_recompiled(),
              HasSubstr("grew from 0 bytes"));
}

class ReleasedFilesTest : public DeviceTest {
 protected:
  static std::string Read(std::string_view name) {
    return ReadFile(absl::StrCat("tests/saved/1/", name)).value();
  }

  // y = relu(x w + 1), for the identity as x.
  void ExpectTheLayer(const absl::StatusOr<Executable>& executable) {
    ASSERT_OK(executable);
    ASSERT_OK_AND_ASSIGN(
        const Replay replay,
        Replay::Create(*executable, *stream_,
                       {Tensor({kF32, {2, 2}}, {1, 0, 0, 1}),
                        Tensor({kF32, {2, 2}}, {1, -2, 3, 4})}));
    EXPECT_THAT(replay.Submit().value()[0].ToDoubles(),
                ElementsAre(2, 0, 4, 5));
  }
};

TEST_F(ReleasedFilesTest, GraphsAndExecutablesRun) {
  for (const char* name : {"layer.graph", "layer.json", "layer.pb"}) {
    ASSERT_OK_AND_ASSIGN(const Graph graph, ReadGraph(Read(name)));
    ExpectTheLayer(dnn_->Compile(graph, ByRule()));
  }
  ExpectTheLayer(dnn_->Load(Read("host.sednn"), {.strict = true}));
  ExpectTheLayer(dnn_->Load(
      Read("h200.sednn"), {.may_grow_workspace = true, .cache_directory = ""}));
}

TEST_F(ReleasedFilesTest, CachesOpenAndAreStale) {
  const std::vector<std::string> folders = {FreshDirectory(), FreshDirectory(),
                                            FreshDirectory()};
  for (const auto& file :
       std::filesystem::directory_iterator("tests/saved/1/cache"))
    std::filesystem::copy(file, folders[0]);
  ASSERT_OK(CacheFolder(folders[1]).Import(Read("cache.pb")));
  ASSERT_OK(CacheFolder(folders[2]).Import(Read("cache.txtpb")));
  for (const std::string& folder : folders) {
    ASSERT_OK_AND_ASSIGN(const auto entries, CacheFolder(folder).List());
    ASSERT_EQ(entries.size(), 1);
    EXPECT_EQ(entries[0].winner, (Plan{"planted", kQuick}));
    ASSERT_OK_AND_ASSIGN(
        const Executable executable,
        PlantedDnn({kSlow, kQuick})
            .Compile(Parse(kNegation), {.strict_numerics = false,
                                        .cache_directory = folder,
                                        .engines = {"planted"}}));
    EXPECT_EQ(executable.cache_hits(), 0);
    EXPECT_EQ(executable.candidates_timed(), 2);
    EXPECT_EQ(CacheFolder(folder).List()->size(), 2);
  }
}

TEST_F(ReleasedFilesTest, PlansKeepTheirMeaning) {
  ASSERT_OK_AND_ASSIGN(const Plan plan, PlanFromJson(Read("plan.json")));
  EXPECT_EQ(plan, (Plan{"cudnn", 15, {{5, 1}}}));
  EXPECT_THAT(plan.notes, ElementsAre("TENSOR_CORE"));
}

}  // namespace
}  // namespace sednn
