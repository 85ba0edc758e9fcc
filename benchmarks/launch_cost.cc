// The host's time for one launch, beside cudnn-frontend's in C++. Launches go
// in short bursts, so that a full queue never holds one up. It prints a line of
// JSON for each figure, which launch_cost.py reads.
#include <cudnn_frontend.h>

#include <chrono>
#include <iostream>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "cuda/runtime/cuda_platform.h"
#include "dnn/compiler/tuning/operand_buffers.h"
#include "dnn/dnn_support.h"
#include "dnn/io/text.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "nlohmann/json.hpp"
#include "support/status.h"

namespace sednn {
namespace {

namespace fe = cudnn_frontend;
using PeerGraph = fe::graph::Graph;
using PeerValue = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int kRounds = 200;
constexpr int kBurst = 32;
constexpr int kSets = 2;  // Of buffers.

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

absl::Status ToStatus(const fe::error_t& result) {
  return result.is_good() ? absl::OkStatus()
                          : absl::InternalError(result.err_msg);
}

// A port's uid is its position, from 1.
absl::Status BuildPeer(const Workload& workload, const Graph& graph,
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
  return ToStatus(peer.build(handle, {fe::HeurMode_t::A}));
}

struct Contender {
  std::string name;
  std::function<absl::Status(int set)> launch;
};

// Every contender must give the reference's results in every set of buffers.
absl::Status Check(const Graph& graph, std::span<const Contender> contenders,
                   std::span<OperandBuffers> sets) {
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  ASSIGN_OR_RETURN(const auto want, EvaluateInF64(graph, inputs));
  const std::vector<Tolerance> tolerances = Tolerances(graph, /*tf32=*/false);
  for (const auto& [name, launch] : contenders) {
    for (int set = 0; set < std::ssize(sets); ++set) {
      RETURN_IF_ERROR(sets[set].PoisonAll());
      for (int i = 0; i < std::ssize(inputs); ++i)
        RETURN_IF_ERROR(sets[set].Write(i, inputs[i]));
      RETURN_IF_ERROR(launch(set));
      ASSIGN_OR_RETURN(const auto got, sets[set].ReadOutputs());
      for (size_t i = 0; i < got.size(); ++i) {
        RETURN_IF_ERROR(WithContext(
            name, Difference(got[i], want[i]).Check(tolerances[i])));
      }
    }
  }
  return absl::OkStatus();
}

// Microseconds by contender. Launches take turns among so many sets.
absl::StatusOr<nlohmann::json> Time(std::span<const Contender> contenders,
                                    int sets, Stream& stream) {
  nlohmann::json samples;
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& [name, launch] : contenders) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kBurst; ++i) RETURN_IF_ERROR(launch(i % sets));
      const std::chrono::duration<double, std::micro> spent =
          std::chrono::steady_clock::now() - start;
      samples[name].push_back(spent.count() / kBurst);
      RETURN_IF_ERROR(stream.BlockHostUntilDone());
    }
  }
  return samples;
}

absl::Status Measure(const Workload& workload, Stream& stream,
                     cudnnHandle_t handle) {
  StreamExecutor& executor = *stream.parent();
  ASSIGN_OR_RETURN(const Graph graph, ParseGraph(workload.text));
  ASSIGN_OR_RETURN(const Executable executable,
                   executor.AsDnn()->Compile(
                       graph, {.tuning = Tuning::kOff, .cache_directory = ""}));
  PeerGraph peer;
  RETURN_IF_ERROR(BuildPeer(workload, graph, handle, peer));

  const Allocator allocate = ExecutorAllocator(executor);
  ASSIGN_OR_RETURN(const DeviceBuffer memory,
                   allocate(std::max<int64_t>({1, executable.workspace_size(),
                                               peer.get_workspace_size()})));
  const DeviceAddressBase workspace = memory.address();
  std::vector<OperandBuffers> sets;
  std::vector<DeviceAddressBase> operands[kSets];
  std::unordered_map<int64_t, void*> by_uid[kSets];
  for (int set = 0; set < kSets; ++set) {
    ASSIGN_OR_RETURN(auto buffers,
                     OperandBuffers::Create(stream, allocate, graph));
    operands[set] = sets.emplace_back(std::move(buffers)).all();
    for (int i = 0; i < std::ssize(operands[set]); ++i)
      by_uid[set][graph.port(i).uid] = operands[set][i].opaque();
  }
  const Contender contenders[] = {
      {"sednn",
       [&](int set) {
         return executable.Run(stream, operands[set], workspace);
       }},
      {"cudnn-frontend", [&](int set) {
         return ToStatus(peer.execute(handle, by_uid[set], workspace.opaque()));
       }}};
  RETURN_IF_ERROR(Check(graph, contenders, sets));
  for (const int used : {1, kSets}) {
    ASSIGN_OR_RETURN(const auto samples, Time(contenders, used, stream));
    std::cout
        << nlohmann::json{{"name",
                           absl::StrCat("launch_", workload.name,
                                        used == 1 ? "" : "_new_buffers")},
                          {"device", executor.GetDeviceDescription().name},
                          {"samples", samples},
                          {"engine", executable.pieces().back().plan.engine}}
        << '\n'
        << std::flush;
  }
  return absl::OkStatus();
}

absl::Status MeasureAll() {
  ASSIGN_OR_RETURN(StreamExecutor* const executor,
                   gpu::GetCudaPlatform().ExecutorForDevice(0));
  RETURN_IF_ERROR(executor->DnnStatus());
  ASSIGN_OR_RETURN(const auto stream, executor->CreateStream());

  cudnnHandle_t handle = nullptr;
  if (cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS)
    return absl::InternalError("cuDNN gave the peer no handle");
  const absl::Cleanup destroy = [handle] { cudnnDestroy(handle); };
  if (cudnnSetStream(handle,
                     static_cast<cudaStream_t>(stream->native_handle())) !=
      CUDNN_STATUS_SUCCESS)
    return absl::InternalError("the peer's handle did not take the stream");
  for (const Workload& workload : Workloads()) {
    RETURN_IF_ERROR(
        WithContext(workload.name, Measure(workload, *stream, handle)));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sednn

int main() {
  const absl::Status status = sednn::MeasureAll();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
