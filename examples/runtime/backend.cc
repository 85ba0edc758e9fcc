// A small compiler backend on sednn's XLA-style interface. Its program is a
// convolution, a layer norm and attention, in f16.
//
//   backend tune FILE   profiles the runners, and stores the two fastest
//   backend run FILE    rebuilds them, records, and replays on new buffers
#include <fstream>
#include <iostream>

#include "dnn/dnn_support.h"
#include "dnn/graph_builders.h"
#include "google/protobuf/util/delimited_message_util.h"
#include "proto/dnn.pb.h"
#include "runtime.h"

using namespace sednn::dnn;

namespace {

// 8 x 8 pixels, which are then 64 tokens, of 64 channels each.
constexpr int64_t kSize = 64;
constexpr DataType kType = DataType::kHalf;
constexpr uint16_t kOne = 0x3c00, kMinusOne = 0xbc00, kTwo = 0x4000;

class Backend : Runtime {
 public:
  Backend() {
    image_.set_count(1).set_feature_map_count(kSize).set_height(8).set_width(8);
    image_.set_layout(DataLayout::kBatchYXDepth);
    filter_.set_output_feature_map_count(kSize).set_input_filter_height(1);
    filter_.set_input_feature_map_count(kSize).set_input_filter_width(1);
  }

  void Tune(std::ofstream file) {
    const auto [x, w, scale, bias, conv, norm, y] = NewBuffers(kOne);
    RunnerList<ConvRunner> convolutions;
    Check(dnn().GetConvolveRunners(ConvolutionKind::FORWARD, kType, kType,
                                   &stream(), image_, x, filter_, w, image_,
                                   conv, convolution_, /*use_fallback=*/false,
                                   this, {}, &convolutions));
    StoreFastest(file, convolutions, x, w, conv);
    RunnerList<NormRunner> norms;
    Check(dnn().GetNormRunners(&stream(), NormKind::LAYER_FWD_INFER, 0, tokens_,
                               channels_, tokens_, channels_, {}, {}, {}, {},
                               {}, /*use_fallback=*/false, {}, &norms));
    StoreFastest(file, norms, std::vector{conv, scale, norm, bias});
  }

  void Run(std::ifstream file) {
    google::protobuf::io::IstreamInputStream bytes(&file);
    std::array<AlgorithmProto, 2> stored;
    for (AlgorithmProto& proto : stored) {
      if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(
              &proto, &bytes, nullptr))
        Check(absl::DataLossError("cannot read the file"));
    }
    const auto convolve = Check(dnn().ConvolveRunnerFromDesc(
        &stream(), AlgorithmDesc(stored[0]), ConvolutionKind::FORWARD, kType,
        kType, image_, filter_, image_, convolution_));
    const auto normalize = Check(dnn().NormRunnerFromDesc(
        &stream(), AlgorithmDesc(stored[1]), NormKind::LAYER_FWD_INFER, 0,
        tokens_, channels_, tokens_, channels_, {}, {}, {}, {}, {}));
    const auto head = [](int64_t contracting) {
      return MatmulTensorDescriptor::For(kType, {1, 1, kSize, kSize},
                                         {3, 2, 1, 0}, {0, 1}, {contracting});
    };
    const DnnGraph attend = Check(GetCudnnFlashAttentionOperationGraph(
        dnn(), head(3), head(3), head(2), head(3).AsOperand(/*is_lhs=*/true),
        {}, {}, {}, {}, 0.125, /*use_dropout=*/false, {}, FMHAMaskKind::CAUSAL,
        0, 1, nullptr));
    // The three run in turn, so they share their scratch memory.
    const auto scratch =
        Allocate(std::max({convolve->executable().workspace_size(),
                           normalize->executable().workspace_size(),
                           attend.LargestWorkspaceSize()}));

    for (const uint16_t factor : {kOne, kTwo}) {
      const auto [x, w, scale, bias, conv, norm, y] = NewBuffers(factor);
      Replay({Check(convolve->WorkFor(stream(), {x, w, conv, scratch})),
              Check(normalize->WorkFor(stream(),
                                       {conv, scale, norm, bias, scratch})),
              Check(attend.WorkFor(stream(), {norm, norm, norm, y, scratch}))});
      std::vector<uint16_t> got(kSize * kSize);
      Check(stream().Memcpy(got.data(), y, y.size()));
      Check(stream().BlockHostUntilDone());
      std::cout << "The result ends in the bits " << std::hex << got.end()[-2]
                << " " << got.back() << "\n";
    }
  }

 private:
  // Every token is 1, -1, 1, ... and the filter is twice the identity. So every
  // token of the result is scale, -scale, scale, ...
  std::array<DeviceAddressBase, 7> NewBuffers(uint16_t scale) {
    const auto repeat = [&](int64_t count, std::vector<uint16_t> values) {
      for (size_t i = 0; values.size() < count; ++i)
        values.push_back(values[i]);
      DeviceAddressBase to = Allocate(2 * count);
      Check(
          stream().parent()->SynchronousMemcpy(&to, values.data(), to.size()));
      return to;
    };
    constexpr int64_t kAll = kSize * kSize;
    std::vector<uint16_t> diagonal(kSize + 1);
    diagonal[0] = kTwo;
    return {repeat(kAll, {kOne, kMinusOne}),
            repeat(kAll, diagonal),
            repeat(kSize, {scale}),
            repeat(kSize, {0}),
            repeat(kAll, {0}),
            repeat(kAll, {0}),
            repeat(kAll, {0})};
  }

  void StoreFastest(std::ostream& file, const auto& runners,
                    const auto&... operands) {
    ProfileResult best;
    for (const auto& runner : runners) {
      const auto scratch = Allocate(runner->GetWorkspaceSize());
      ProfileResult profile;
      for (int run = 0; run < 5; ++run) {
        Check((*runner)(&stream(), &profile, scratch, operands...));
        profile.set_warmup_run_executed(true);
        if (profile.elapsed_time_in_ms() < best.elapsed_time_in_ms())
          best = profile;
      }
    }
    std::cout << "The fastest of " << runners.size() << " is "
              << best.algorithm().ToString() << "\n";
    google::protobuf::util::SerializeDelimitedToOstream(
        best.algorithm().ToProto(), &file);
    if (!file.flush()) Check(absl::DataLossError("cannot write the file"));
  }

  BatchDescriptor image_;
  FilterDescriptor filter_;
  ConvolutionDescriptor convolution_;
  TensorDescriptor tokens_ =
      TensorDescriptor::For(kType, {kSize, kSize}, {1, 0});
  TensorDescriptor channels_ = TensorDescriptor::For(kType, {1, kSize}, {1, 0});
};

}  // namespace

int main(int argc, char** argv) {
  const std::string_view command = argc == 3 ? argv[1] : "";
  if (command == "tune") {
    Backend().Tune(std::ofstream(argv[2], std::ios::binary));
  } else if (command == "run") {
    Backend().Run(std::ifstream(argv[2], std::ios::binary));
  } else {
    std::cerr << "Usage: backend tune|run FILE\n";
    return 2;
  }
}
