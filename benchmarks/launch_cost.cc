// The host's time for one launch, beside cudnn-frontend's in C++. Launches go
// in short bursts, so that a full queue never holds one up.
#include <cudnn_frontend.h>

#include <chrono>
#include <iostream>

#include "absl/log/check.h"
#include "cuda/runtime/cuda_platform.h"
#include "dnn/compiler/test_bench.h"
#include "dnn/dnn_support.h"
#include "dnn/io/text.h"

namespace sednn {
namespace {

namespace fe = cudnn_frontend;
using PeerGraph = fe::graph::Graph;
using PeerValue = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int kRounds = 200;
constexpr int kBurst = 32;
constexpr int64_t kBufferBytes = 64 << 20;

// `peer` takes the graph's inputs, and gives its outputs.
struct Workload {
  std::string_view name;
  std::string_view text;
  std::vector<PeerValue> (*peer)(PeerGraph&, const std::vector<PeerValue>&);
};

std::vector<Workload> Workloads() {
  using Values = std::vector<PeerValue>;
  return {
      {"convolution", R"(
        input x: bf16[8,64,28,28] strides[50176,1,1792,64]
        input w: bf16[64,64,3,3] strides[576,1,192,64]
        output y = conv(x, w, padding=1) strides[50176,1,1792,64])",
       [](PeerGraph& g, const Values& in) -> Values {
         return {g.conv_fprop(in[0], in[1],
                              fe::graph::Conv_fprop_attributes()
                                  .set_padding({1, 1})
                                  .set_stride({1, 1})
                                  .set_dilation({1, 1}))};
       }},
      {"matmul", R"(
        input a: bf16[1,512,512]
        input b: bf16[1,512,512]
        output y = matmul(a, b))",
       [](PeerGraph& g, const Values& in) -> Values {
         return {g.matmul(in[0], in[1], {})};
       }},
      {"rms_norm", R"(
        input x: bf16[512,1024,1,1]
        input s: bf16[1,1024,1,1]
        output y = reshape(rms_norm(reshape(x, dims=[512,1024]), reshape(s, dims=[1024])), dims=[512,1024,1,1]))",
       [](PeerGraph& g, const Values& in) -> Values {
         PeerValue epsilon = g.tensor(1e-5F);
         return {g.rmsnorm(in[0], in[1],
                           fe::graph::Rmsnorm_attributes()
                               .set_forward_phase(fe::NormFwdPhase_t::INFERENCE)
                               .set_epsilon(epsilon))[0]};
       }},
      {"attention", R"(
        input q: bf16[2,4,256,64]
        input k: bf16[2,4,256,64]
        input v: bf16[2,4,256,64]
        output o = attention(q, k, v, causal=true))",
       [](PeerGraph& g, const Values& in) -> Values {
         return {g.sdpa(in[0], in[1], in[2],
                        fe::graph::SDPA_attributes()
                            .set_generate_stats(false)
                            .set_attn_scale(0.125F)
                            .set_causal_mask(true))[0]};
       }},
      {"attention_backward", R"(
        input q: bf16[2,4,256,64]
        input k: bf16[2,4,256,64]
        input v: bf16[2,4,256,64]
        input o: bf16[2,4,256,64]
        input do: bf16[2,4,256,64]
        input lse: f32[2,4,256,1]
        dq, dk, dv = attention_backward(do, q, k, v, o, reshape(lse, dims=[2,4,256]), causal=true)
        output dq
        output dk
        output dv)",
       [](PeerGraph& g, const Values& in) -> Values {
         const auto results =
             g.sdpa_backward(in[0], in[1], in[2], in[3], in[4], in[5],
                             fe::graph::SDPA_backward_attributes()
                                 .set_attn_scale(0.125F)
                                 .set_causal_mask(true));
         return {results.begin(), results.end()};
       }},
  };
}

void Check(const fe::error_t& result) {
  CHECK(result.is_good()) << result.err_msg;
}

// A port's uid is its position, from 1.
void BuildPeer(const Workload& workload, const Graph& graph,
               cudnnHandle_t handle, PeerGraph& peer) {
  peer.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const auto describe = [](fe::graph::Tensor_attributes& value,
                           const Port& port) {
    Dims strides = port.strides;
    for (int i = port.type.rank() - 1; i >= 0; --i) {
      if (strides[i] == 0)
        strides[i] = i + 1 < port.type.rank()
                         ? strides[i + 1] * port.type.dims[i + 1]
                         : 1;
    }
    value.set_uid(port.uid)
        .set_dim(port.type.dims)
        .set_stride(strides)
        .set_data_type(port.type.dtype == kF32 ? fe::DataType_t::FLOAT
                                               : fe::DataType_t::BFLOAT16);
  };
  std::vector<PeerValue> inputs;
  for (const Port& port : graph.inputs()) {
    fe::graph::Tensor_attributes value;
    describe(value, port);
    inputs.push_back(peer.tensor(value));
  }
  const std::vector<PeerValue> outputs = workload.peer(peer, inputs);
  for (size_t i = 0; i < outputs.size(); ++i)
    describe(outputs[i]->set_output(true), graph.outputs()[i]);
  Check(peer.build(handle, {fe::HeurMode_t::A}));
}

// Launches take turns among `sets` of buffers.
void Measure(const Workload& workload, int sets, Stream& stream,
             cudnnHandle_t handle) {
  const Graph graph = ParseGraph(workload.text).value();
  const Executable executable =
      stream.parent()
          ->AsDnn()
          ->Compile(graph, {.tuning = Tuning::kOff, .cache_directory = ""})
          .value();
  PeerGraph peer;
  BuildPeer(workload, graph, handle, peer);
  CHECK_LE(peer.get_workspace_size(), kBufferBytes);

  OwningScratchAllocator memory(*stream.parent());
  const DeviceAddressBase workspace =
      memory.AllocateBytes(kBufferBytes).value();
  std::vector<std::vector<DeviceAddressBase>> operands(sets);
  std::vector<std::unordered_map<int64_t, void*>> by_uid(sets);
  for (int set = 0; set < sets; ++set) {
    for (const Port& port : graph.ports()) {
      DeviceAddressBase& address = operands[set].emplace_back(
          memory.AllocateBytes(port.bytes()).value());
      CHECK_OK(stream.MemZero(&address, port.bytes()));
      by_uid[set][port.uid] = address.opaque();
    }
  }
  const std::function<void(int)> launches[] = {
      [&](int set) {
        CHECK_OK(executable.Run(stream, operands[set], workspace));
      },
      [&](int set) {
        Check(peer.execute(handle, by_uid[set], workspace.opaque()));
      }};
  std::vector<double> samples[2];
  for (int turn = 0; turn < 2 * kRounds; ++turn) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kBurst; ++i) launches[turn % 2](i % sets);
    const std::chrono::duration<double, std::micro> spent =
        std::chrono::steady_clock::now() - start;
    samples[turn % 2].push_back(spent.count() / kBurst);
    CHECK_OK(stream.BlockHostUntilDone());
  }
  const double ours = Median(samples[0]);
  const double theirs = Median(samples[1]);
  std::cout << absl::StreamFormat(
                   "%-20s %s buffers %.3f of the peer; us: cudnn-frontend "
                   "%.2f, sednn "
                   "%.2f (%s)\n",
                   workload.name, sets == 1 ? "same" : "new ", theirs / ours,
                   theirs, ours, executable.pieces().back().plan.engine)
            << std::flush;
}

}  // namespace
}  // namespace sednn

int main() {
  using namespace sednn;
  StreamExecutor& executor =
      *gpu::GetCudaPlatform().ExecutorForDevice(0).value();
  CHECK_OK(executor.DnnStatus());

  const auto stream = executor.CreateStream().value();

  cudnnHandle_t handle = nullptr;
  CHECK_EQ(cudnnCreate(&handle), CUDNN_STATUS_SUCCESS);
  CHECK_EQ(cudnnSetStream(handle,
                          static_cast<cudaStream_t>(stream->native_handle())),
           CUDNN_STATUS_SUCCESS);
  for (const Workload& workload : Workloads()) {
    for (const int sets : {1, 2}) Measure(workload, sets, *stream, handle);
  }
  cudnnDestroy(handle);
}
