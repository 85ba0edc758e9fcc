// XLA's calls for recurrent networks and CTC.
#include <cmath>

#include "tests/harness/call_test.h"

namespace sednn::dnn {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;

constexpr DataType kFloat = DataType::kFloat;

// 4 steps of 3 samples, with 4 inputs and an LSTM's 4 cells.
class RnnTest : public CallTest {
 protected:
  absl::StatusOr<std::unique_ptr<RnnDescriptor>> Lstm(
      int layers, int hidden, float dropout = 0, uint64_t seed = 0,
      const AlgorithmConfig& algorithm = {}) {
    h_ = {layers, 3, hidden, kFloat};
    c_ = {layers, 3, 4, kFloat};
    y_.data_size = hidden;
    return dnn_->CreateRnnDescriptor(
        layers, hidden, 4, 4, 3, RnnInputMode::kRnnLinearSkip,
        RnnDirectionMode::kRnnUnidirectional, RnnMode::kRnnLstm, kFloat,
        algorithm, {.allow_tf32 = false}, dropout, seed, scratch_.get(),
        /*use_padded_io=*/true);
  }

  absl::Status Forward(const RnnDescriptor& rnn, Ports& p,
                       ScratchAllocator* reserve,
                       ProfileResult* profile = nullptr) {
    return dnn_->DoRnnForward(
        stream_.get(), rnn, x_, p["x"], *p.Typed<int>("n"), h_, p["h0"], c_,
        p["c0"], p["p"], y_, &p["y"], h_, &p["h"], c_, &p["c"],
        /*is_training=*/reserve != nullptr, reserve, scratch_.get(), profile);
  }

  absl::Status Backward(const RnnDescriptor& rnn, Ports& p,
                        DeviceAddress<uint8_t>* reserve) {
    return dnn_->DoRnnBackward(stream_.get(), rnn, x_, p["x"],
                               *p.Typed<int>("n"), h_, p["h0"], c_, p["c0"],
                               p["p"], y_, p["y"], h_, p["h"], c_, p["c"],
                               p["dy"], p["dh"], p["dc"], &p["dx"], &p["dh0"],
                               &p["dc0"], &p["dp"], reserve, nullptr, nullptr);
  }

  std::string Text(const RnnDescriptor& rnn, std::string_view options) const {
    const auto strides = [&](int size) {
      return x_.time_major
                 ? ""
                 : absl::StrFormat("strides[%d,%d,1]", size, 4 * size);
    };
    return absl::StrFormat(
        "input x: f32[4,3,4] %1$s; input dy: f32[4,3,%3$d] %2$s; input p: "
        "f32[%5$d]; input n: i32[3];"
        "input h0: f32[%4$d,3,%3$d]; input dh: f32[%4$d,3,%3$d]; input c0: "
        "f32[%4$d,3,4]; input dc: f32[%4$d,3,4];"
        "y, h, c = rnn(x, p, h0=h0, c0=c0, lengths=n, hidden=%3$d, "
        "layers=%4$d, %6$s);"
        "dx, dp, dh0, dc0 = rnn_backward(dy, x, p, h0=h0, c0=c0, lengths=n, "
        "dh=dh, dc=dc, hidden=%3$d, layers=%4$d, %6$s);"
        "output y %2$s; output h; output c; output dx %1$s; output dp; output "
        "dh0; output dc0",
        strides(4), strides(h_.data_size), h_.data_size, h_.num_layers,
        rnn.ParamsSizeInBytes() / 4, options);
  }

  RnnSequenceTensorDescriptor x_ = {
      4, 3, 4, kFloat, /*time_major=*/true, /*has_short_sequences=*/true};
  RnnSequenceTensorDescriptor y_ = x_;
  RnnStateTensorDescriptor h_ = {};
  RnnStateTensorDescriptor c_ = {};
};

TEST_F(RnnTest, RegionsCoverAProjectedNetwork) {
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(2, 2));
  const auto weights = rnn->ParamsWeightRegions();
  const auto biases = rnn->ParamsBiasRegions();
  ASSERT_EQ(weights.size(), 18);
  ASSERT_EQ(biases.size(), 16);
  EXPECT_THAT((Dims{weights[0].size, weights[4].size, weights[8].size,
                    weights[9].size, biases[0].size}),
              ElementsAre(64, 32, 32, 32, 16));
  int64_t next = 0;
  for (const auto* regions : {&weights, &biases}) {
    for (const auto& [offset, size] : *regions)
      EXPECT_EQ(offset, std::exchange(next, next + size));
  }
  EXPECT_EQ(next, rnn->ParamsSizeInBytes());
}

TEST_F(RnnTest, ProjectsInBothLayoutsAndProfilesWithoutAnAlgorithm) {
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(2, 2));
  for (const bool time_major : {true, false}) {
    x_ = *dnn_->CreateRnnSequenceTensorDescriptor(4, 3, 4, {4, 1, 2},
                                                  time_major, kFloat)
              .value();
    y_.time_major = time_major;
    ProfileResult profile;
    EXPECT_OK(Check(Text(*rnn, "cell=4"),
                    [&](Ports& p) {
                      RETURN_IF_ERROR(
                          Forward(*rnn, p, scratch_.get(), &profile));
                      return Backward(*rnn, p, nullptr);
                    },
                    {{"n", {4, 1, 2}}}));
    EXPECT_TRUE(profile.is_valid());
  }
}

TEST_F(RnnTest, FullSequencesNeedNoLengths) {
  x_ = *dnn_->CreateRnnSequenceTensorDescriptor(4, 3, 4, kFloat).value();
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(2, 4));
  EXPECT_OK(Check(Text(*rnn, "cell=0"),
                  [&](Ports& p) {
                    p["n"] = {};
                    RETURN_IF_ERROR(Forward(*rnn, p, nullptr));
                    return Backward(*rnn, p, nullptr);
                  },
                  {{"n", {4}}}));
}

TEST_F(RnnTest, AProfileNamesTheDescriptorsAlgorithm) {
  ASSERT_OK_AND_ASSIGN(
      const auto rnn,
      Lstm(1, 4, 0, 0, AlgorithmConfig(AlgorithmDesc(2, false))));
  ProfileResult profile;
  EXPECT_OK(Check(Text(*rnn, "cell=0"), [&](Ports& p) {
    RETURN_IF_ERROR(Forward(*rnn, p, nullptr, &profile));
    return Backward(*rnn, p, nullptr);
  }));
  EXPECT_EQ(profile.algorithm().algo_id(), 2);
}

TEST_F(RnnTest, AnEmptySequenceKeepsItsStateAndAddsNoGradient) {
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(1, 4));
  for (const std::vector<double>& lengths :
       {std::vector<double>{4, 0, 2}, {0, 0, 0}}) {
    EXPECT_OK(Check(Text(*rnn, "cell=0"),
                    [&](Ports& p) {
                      RETURN_IF_ERROR(Forward(*rnn, p, nullptr));
                      RETURN_IF_ERROR(Backward(*rnn, p, nullptr));
                      const auto second = [&](const char* name) {
                        return Download(p[name].GetByteSlice(16, 16));
                      };
                      EXPECT_THAT(second("y"), Each(0));
                      for (const auto& [result, given] : {std::pair("h", "h0"),
                                                          {"c", "c0"},
                                                          {"dh0", "dh"},
                                                          {"dc0", "dc"}})
                        EXPECT_EQ(second(result), second(given));
                      if (lengths[0] == 0) {
                        EXPECT_THAT(Download(p["dp"]), Each(0));
                      }
                      return absl::OkStatus();
                    },
                    {{"n", lengths}}));
  }
}

// Remembers what it gave last, as XLA's callers do.
struct ReserveAllocator final : ScratchAllocator {
  explicit ReserveAllocator(ScratchAllocator& source) : source(source) {}

  int64_t GetMemoryLimitInBytes() override { return -1; }
  absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(int64_t bytes) override {
    return last = source.AllocateBytes(bytes).value();
  }

  ScratchAllocator& source;
  DeviceAddress<uint8_t> last;
};

TEST_F(RnnTest, ABackwardTakesItsForwardsReserveAsOftenAsAsked) {
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(2, 4));
  for (const std::vector<int>& lengths : {std::vector{4, 4, 4}, {2, 4, 1}}) {
    x_ = *dnn_->CreateRnnSequenceTensorDescriptor(4, 3, 4, lengths,
                                                  /*time_major=*/true, kFloat)
              .value();
    EXPECT_OK(Check(Text(*rnn, "cell=0"),
                    [&](Ports& p) {
                      ReserveAllocator reserve(*scratch_);
                      RETURN_IF_ERROR(Forward(*rnn, p, &reserve));
                      EXPECT_EQ(reserve.last.size() > 16, OnGpu());
                      RETURN_IF_ERROR(Backward(*rnn, p, &reserve.last));
                      return Backward(*rnn, p, &reserve.last);
                    },
                    {{"n", {lengths.begin(), lengths.end()}}}));
  }
}

TEST_F(RnnTest, ASeedRepeatsItsMasksAndEachBackwardHasItsForwards) {
  std::vector<std::vector<float>> firsts;
  for (int i = 0; i < 3; ++i) {
    ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(2, 4, 0.5, /*seed=*/1));
    EXPECT_OK(
        Check("input state: i64[2];" + Text(*rnn, "dropout=0.5, state=state"),
              [&](Ports& p) {
                ReserveAllocator first(*scratch_);
                RETURN_IF_ERROR(Forward(*rnn, p, &first));
                firsts.push_back(Download(p["y"]));
                Ports later = p;
                for (const char* name : {"y", "h", "c"})
                  later[name] = Allocate(static_cast<int64_t>(p[name].size()));
                RETURN_IF_ERROR(Forward(*rnn, later, scratch_.get()));
                EXPECT_NE(Download(later["y"]), firsts.back());
                EXPECT_ERROR(Backward(*rnn, p, nullptr), kInvalidArgument,
                             "reserve space");
                return Backward(*rnn, p, &first.last);
              },
              {{"state", {1, 0}}, {"n", {4}}}));
  }
  EXPECT_THAT(firsts, Each(firsts[0]));
}

TEST_F(RnnTest, RefusesWhatDoesNotFit) {
  std::vector<AlgorithmDesc> algorithms;
  ASSERT_OK(dnn_->GetRnnAlgorithms(&algorithms));
  EXPECT_OK(Lstm(1, 4, 0, 0, AlgorithmConfig(algorithms.at(4))));
  EXPECT_ERROR(Lstm(1, 4, 0, 0, AlgorithmConfig(algorithms.at(5))),
               kInvalidArgument, "TF32");
  EXPECT_EQ(Lstm(1, 5).value()->ParamsSizeInBytes(), 4 * 20 * (4 + 5 + 2));
  EXPECT_ERROR(dnn_->CreateRnnSequenceTensorDescriptor(0, 3, 4, kFloat),
               kInvalidArgument, "needs a step");
  EXPECT_ERROR(
      dnn_->CreateRnnSequenceTensorDescriptor(4, 1, 4, {5}, true, kFloat),
      kInvalidArgument, "[0, 4], got 5");
  ASSERT_OK_AND_ASSIGN(const auto rnn, Lstm(1, 4));
  c_ = *dnn_->CreateRnnStateTensorDescriptor(1, 3, 2, kFloat).value();
  EXPECT_ERROR(Check(Text(*rnn, "cell=0"),
                     [&](Ports& p) { return Forward(*rnn, p, nullptr); }),
               kInvalidArgument, "c0 must be f32[1,3,4]");
}

using CtcTest = CallTest;

// Two steps of equal odds between the blank and one label.
TEST_F(CtcTest, CountsTheAlignments) {
  const RnnStateTensorDescriptor probs = {2, 3, 2, kFloat};
  const DeviceAddressBase costs = Allocate(12);
  const DeviceAddressBase grads = Allocate(48);
  const std::vector<int> label_lengths = {1, 0, 2};
  const std::vector<int> steps = {2, 2, 2};
  DeviceAddress<uint8_t> scratch;
  int algorithm = -1;
  ASSERT_OK(dnn_->DoPrepareForCtcLoss(stream_.get(), kFloat, probs, probs,
                                      {1, 1, 1}, label_lengths, steps, {},
                                      scratch_.get(), &scratch, &algorithm));
  const auto loss = [&](const std::vector<int>& labels,
                        DeviceAddress<uint8_t> memory) {
    return dnn_->DoCtcLoss(
        stream_.get(), kFloat, probs, Upload(std::vector<float>(12, 7)), labels,
        label_lengths, steps, costs, probs, grads, memory, algorithm);
  };
  ASSERT_OK(loss({1, 1, 1}, scratch));
  EXPECT_THAT(Download(costs),
              testing::Pointwise(FloatNear(1e-6),
                                 {-std::log(0.75), -std::log(0.25), 0.0}));
  EXPECT_THAT(Download(grads.GetByteSlice(0, 24)),
              testing::Pointwise(FloatNear(1e-6),
                                 {1.0 / 6, -1.0 / 6, -0.5, 0.5, 0.0, 0.0}));
  EXPECT_ERROR(loss({1, 1, 1}, scratch.GetSlice(0, 16)), kInvalidArgument,
               "scratch memory needs");
  for (const int label : {-1, 0, 2})
    EXPECT_ERROR(loss({1, 1, label}, scratch), kInvalidArgument, "[1, 2)");
  EXPECT_ERROR(loss({1, 1}, scratch), kInvalidArgument, "add up to 3");
}

}  // namespace
}  // namespace sednn::dnn
