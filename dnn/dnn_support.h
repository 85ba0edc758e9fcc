#pragma once

#include <compare>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/algorithm.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/options.h"
#include "dnn/descriptors.h"
#include "dnn/rnn_descriptors.h"
#include "dnn/runners.h"

namespace sednn::dnn {

class VersionInfo {
 public:
  explicit VersionInfo(int major = 0, int minor = 0, int patch = 0)
      : major_(major), minor_(minor), patch_(patch) {}

  int major_version() const { return major_; }
  int minor_version() const { return minor_; }
  int patch() const { return patch_; }

  auto operator<=>(const VersionInfo&) const = default;

 private:
  int major_;
  int minor_;
  int patch_;
};

class DnnGraph;
class ImmediateCalls;

// The DNN plugin of one device, from `StreamExecutor::AsDnn`. A plugin supplies
// the engines; descriptors become graphs here, once for all. Thread-safe after
// `Init`. Executables and runners may outlive it, but not the executor.
class DnnSupport {
 public:
  DnnSupport();
  virtual ~DnnSupport();

  virtual absl::Status Init() = 0;
  // Of the library that does the work: cuDNN, or Eigen.
  virtual absl::StatusOr<VersionInfo> GetVersion() = 0;

  // The device and its engines. Internal: dnn/compiler/target.h defines it.
  const Target& target() const { return *target_; }

  absl::StatusOr<Executable> Compile(const Graph& graph,
                                     const CompileOptions& options = {}) const;
  // Takes what `Executable::Serialize` gave. For another device or other
  // libraries it compiles the graph again, and `why_recompiled` says so.
  absl::StatusOr<Executable> Load(std::string_view serialized,
                                  const LoadOptions& options = {}) const;

  // Takes what a `DnnGraph`'s executable serialized, or a graph of
  // cudnn-frontend's API, and is ready to execute.
  absl::StatusOr<std::unique_ptr<DnnGraph>> DeserializeGraph(
      Stream& stream, std::string_view serialized_data) const;
  absl::StatusOr<std::unique_ptr<DnnGraph>> DeserializeGraph(
      Stream& stream, std::string_view serialized_data,
      const DeviceDescription& device) const;

  // Refuses a description with another compute capability than this device's.
  absl::Status CheckDescription(const DeviceDescription& device) const;

  // Fills a caller's empty `cudaGraph_t` with `work`, or updates one that it
  // has filled. The graph keeps a copy of `work`, and `owner`. But without an
  // owner, an update to the same kernels only changes their parameters, and the
  // graph keeps what it had.
  virtual absl::Status RecordInto(
      void* native_graph, const StreamWork& work, bool do_update,
      const std::shared_ptr<const void>& owner) const;

  // Frees the scratch memory that calls without an allocator kept for the
  // stream, whose work must have ended.
  void NotifyStreamDestroyed(Stream* stream);

  // Runners; runners.h gives each problem. A `Get` replaces the list with built
  // runners, best guess first, or with the slow, general ones if
  // `use_fallback`. It uses no data and no allocator. A `FromDesc` builds the
  // runner that gave `algorithm_desc`, with no search.

  absl::Status GetConvolveRunners(
      ConvolutionKind kind, DataType input_type, DataType output_type,
      Stream* stream, const BatchDescriptor& input_descriptor,
      DeviceAddressBase input_data, const FilterDescriptor& filter_descriptor,
      DeviceAddressBase filter_data, const BatchDescriptor& output_descriptor,
      DeviceAddressBase output_data,
      const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
      ScratchAllocator* scratch_allocator, const EngineOptions& engine_options,
      RunnerList<ConvRunner>* out_exec_plans) const;
  absl::StatusOr<std::unique_ptr<const ConvRunner>> ConvolveRunnerFromDesc(
      Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
      DataType input_type, DataType output_type,
      const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor) const;

  absl::Status GetFusedConvolveRunners(
      ConvolutionKind kind, DataType input_type, DataType bias_type,
      DataType output_type, double conv_scale, double side_input_scale,
      double leakyrelu_alpha, Stream* stream,
      const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& bias_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
      ActivationMode activation_mode, const EngineOptions& engine_options,
      RunnerList<FusedConvRunner>* out_exec_plans) const;
  absl::StatusOr<std::unique_ptr<const FusedConvRunner>>
  FusedConvolveRunnerFromDesc(
      Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
      DataType input_type, DataType bias_type, DataType output_type,
      double conv_scale, double side_input_scale, double leakyrelu_alpha,
      const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& bias_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor,
      ActivationMode activation_mode) const;

  absl::Status GetGraphConvolveRunners(
      ConvolutionKind kind, DataType input_type, DataType output_type,
      Stream* stream, const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
      const EngineOptions& engine_options,
      RunnerList<GraphConvRunner>* out_exec_plans,
      const std::string& serialized_graph) const;
  absl::StatusOr<std::unique_ptr<const GraphConvRunner>>
  GraphConvolveRunnerFromDesc(
      Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
      DataType input_type, DataType output_type,
      const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor,
      const std::string& serialized_graph) const;

  absl::Status GetFusedMatmulRunners(
      DataType input_type, DataType bias_type, DataType output_type,
      Stream* stream, bool trans_a, bool trans_b, uint64_t m, uint64_t n,
      uint64_t k, int64_t lda, int64_t ldb, int64_t ldc,
      ActivationMode activation_mode, bool use_fallback,
      const EngineOptions& engine_options,
      RunnerList<FusedMatmulRunner>* out_exec_plans) const;
  absl::StatusOr<std::unique_ptr<const FusedMatmulRunner>>
  FusedMatmulRunnerFromDesc(Stream* stream, const AlgorithmDesc& algorithm_desc,
                            DataType input_type, DataType bias_type,
                            DataType output_type, bool trans_a, bool trans_b,
                            uint64_t m, uint64_t n, uint64_t k, int64_t lda,
                            int64_t ldb, int64_t ldc,
                            ActivationMode activation_mode) const;

  absl::Status GetNormRunners(
      Stream* stream, NormKind kind, double epsilon,
      const TensorDescriptor& x_descriptor,
      const TensorDescriptor& scale_descriptor,
      const TensorDescriptor& y_or_dx_descriptor,
      const std::optional<TensorDescriptor>& bias_descriptor,
      const std::optional<TensorDescriptor>& dy_descriptor,
      const std::optional<TensorDescriptor>& expectation_descriptor,
      const std::optional<TensorDescriptor>& norm_factor_descriptor,
      const std::optional<TensorDescriptor>& dscale_descriptor,
      const std::optional<TensorDescriptor>& dbias_descriptor,
      bool use_fallback, const EngineOptions& engine_options,
      RunnerList<NormRunner>* out_exec_plans) const;
  absl::StatusOr<std::unique_ptr<const NormRunner>> NormRunnerFromDesc(
      Stream* stream, const AlgorithmDesc& algorithm_desc, NormKind kind,
      double epsilon, const TensorDescriptor& x_descriptor,
      const TensorDescriptor& scale_descriptor,
      const TensorDescriptor& y_or_dx_descriptor,
      const std::optional<TensorDescriptor>& bias_descriptor,
      const std::optional<TensorDescriptor>& dy_descriptor,
      const std::optional<TensorDescriptor>& expectation_descriptor,
      const std::optional<TensorDescriptor>& norm_factor_descriptor,
      const std::optional<TensorDescriptor>& dscale_descriptor,
      const std::optional<TensorDescriptor>& dbias_descriptor) const;

  absl::Status DeriveOutputBatchDescriptor(
      const BatchDescriptor& batch_descriptor,
      const FilterDescriptor& filter_descriptor,
      const ConvolutionDescriptor& convolution_descriptor,
      BatchDescriptor* output_batch_descriptor) const;

  // The calls that launch at once; docs/plugin.md says what each computes. The
  // first for a problem compiles it. An allocator may be null.

  absl::Status DoFusedConvolve(
      Stream* stream, DataType input_type, DataType side_input_type,
      DataType bias_type, DataType output_type,
      const BatchDescriptor& conv_input_descriptor,
      DeviceAddressBase conv_input_data, double conv_scale,
      const FilterDescriptor& filter_descriptor, DeviceAddressBase filter_data,
      const ConvolutionDescriptor& convolution_descriptor,
      DeviceAddressBase side_input_data, double side_input_scale,
      const BatchDescriptor& bias_descriptor, DeviceAddressBase biases,
      ActivationMode activation_mode, const BatchDescriptor& output_descriptor,
      DeviceAddressBase output_data, ScratchAllocator* scratch_allocator,
      const AlgorithmConfig& algorithm_config,
      ProfileResult* output_profile_result) const;

  absl::Status CudnnReorderConvolutionFilterAndBias(
      Stream* stream, const FilterDescriptor& filter_descriptor,
      const DeviceAddress<int8_t>& filter_input,
      DeviceAddress<int8_t>* filter_output,
      const std::optional<const DeviceAddress<float>>& bias_input,
      std::optional<DeviceAddress<float>> bias_output) const;

  template <typename T>
  absl::Status DoBatchNormalizationForward(
      Stream* stream, const DeviceAddress<T>& x,
      const DeviceAddress<float>& scale, const DeviceAddress<float>& offset,
      const DeviceAddress<float>& estimated_mean,
      const DeviceAddress<float>& estimated_variance,
      const DeviceAddress<T>& side_input, const BatchDescriptor& x_desc,
      const BatchDescriptor& scale_offset_desc, double epsilon,
      double exponential_average_factor, ActivationMode activation_mode,
      DeviceAddress<T>* y, DeviceAddress<float>* batch_mean,
      DeviceAddress<float>* batch_var, DeviceAddress<float>* saved_mean,
      DeviceAddress<float>* saved_inv_var, bool is_training,
      ScratchAllocator* reserve_space_allocator,
      ScratchAllocator* workspace_allocator) const;

  template <typename T>
  absl::Status DoBatchNormalizationBackward(
      Stream* stream, const DeviceAddress<T>& y_backprop,
      const DeviceAddress<T>& x, const DeviceAddress<float>& scale,
      const DeviceAddress<float>& offset, const DeviceAddress<float>& mean,
      const DeviceAddress<float>& inv_var, const DeviceAddress<T>& y,
      const BatchDescriptor& x_desc, const BatchDescriptor& scale_offset_desc,
      double epsilon, ActivationMode activation_mode,
      DeviceAddress<T>* x_backprop, DeviceAddress<float>* scale_backprop,
      DeviceAddress<float>* offset_backprop,
      std::type_identity_t<DeviceAddress<T>>* side_input_backprop,
      DeviceAddress<uint8_t>* reserve_space_data,
      ScratchAllocator* workspace_allocator) const;

  absl::Status DoPoolForward(DataType element_type, Stream* stream,
                             const PoolingDescriptor& pooling_dimensions,
                             const EngineOptions& engine_options,
                             const BatchDescriptor& input_dimensions,
                             DeviceAddressBase input_data,
                             const BatchDescriptor& output_dimensions,
                             DeviceAddressBase output_data,
                             ScratchAllocator* workspace_allocator) const;
  absl::Status DoPoolForward(DataType element_type, Stream* stream,
                             const PoolingDescriptor& pooling_dimensions,
                             const BatchDescriptor& input_dimensions,
                             DeviceAddressBase input_data,
                             const BatchDescriptor& output_dimensions,
                             DeviceAddressBase output_data,
                             ScratchAllocator* workspace_allocator) const {
    return DoPoolForward(element_type, stream, pooling_dimensions, {},
                         input_dimensions, input_data, output_dimensions,
                         output_data, workspace_allocator);
  }

  // `input_diff_data` is dy, and `output_diff_data` is dx.
  absl::Status DoPoolBackward(DataType element_type, Stream* stream,
                              const PoolingDescriptor& pooling_dimensions,
                              const EngineOptions& engine_options,
                              const BatchDescriptor& input_dimensions,
                              DeviceAddressBase input_data,
                              const BatchDescriptor& output_dimensions,
                              DeviceAddressBase output_data,
                              DeviceAddressBase input_diff_data,
                              DeviceAddressBase output_diff_data,
                              ScratchAllocator* workspace_allocator) const;
  absl::Status DoPoolBackward(DataType element_type, Stream* stream,
                              const PoolingDescriptor& pooling_dimensions,
                              const BatchDescriptor& input_dimensions,
                              DeviceAddressBase input_data,
                              const BatchDescriptor& output_dimensions,
                              DeviceAddressBase output_data,
                              DeviceAddressBase input_diff_data,
                              DeviceAddressBase output_diff_data,
                              ScratchAllocator* workspace_allocator) const {
    return DoPoolBackward(element_type, stream, pooling_dimensions, {},
                          input_dimensions, input_data, output_dimensions,
                          output_data, input_diff_data, output_diff_data,
                          workspace_allocator);
  }

  absl::Status DoNormalizeWithDimensions(
      Stream* stream, const NormalizeDescriptor& normalize_descriptor,
      const BatchDescriptor& dimensions, const DeviceAddress<float>& input_data,
      DeviceAddress<float>* output_data) const;
  absl::Status DoNormalizeBackwardWithDimensions(
      Stream* stream, const NormalizeDescriptor& normalize_descriptor,
      const BatchDescriptor& dimensions, const DeviceAddress<float>& raw_data,
      const DeviceAddress<float>& normalized_data,
      const DeviceAddress<float>& normalized_variable_gradient,
      DeviceAddress<float>* raw_variable_gradient,
      ScratchAllocator* workspace_allocator) const;

  absl::Status DoTransformTensor(
      Stream* stream, const BatchDescriptor& input_desc, DataType input_type,
      const DeviceAddressBase& input_data, const BatchDescriptor& output_desc,
      DataType output_type, float scale, DeviceAddressBase* output_data) const;

  // Recurrent networks. The dropout state lies in `state_allocator`'s memory.
  absl::StatusOr<std::unique_ptr<RnnDescriptor>> CreateRnnDescriptor(
      int num_layers, int hidden_size, int input_size, int cell_size,
      int batch_size, RnnInputMode input_mode, RnnDirectionMode direction_mode,
      RnnMode rnn_mode, DataType data_type,
      const AlgorithmConfig& algorithm_config,
      const EngineOptions& engine_options, float dropout, uint64_t seed,
      ScratchAllocator* state_allocator, bool use_padded_io) const;
  absl::StatusOr<std::unique_ptr<RnnSequenceTensorDescriptor>>
  CreateRnnSequenceTensorDescriptor(int max_seq_length, int batch_size,
                                    int data_size, DataType data_type) const;
  absl::StatusOr<std::unique_ptr<RnnSequenceTensorDescriptor>>
  CreateRnnSequenceTensorDescriptor(int max_seq_length, int batch_size,
                                    int data_size,
                                    absl::Span<const int> seq_lengths,
                                    bool time_major, DataType data_type) const;
  absl::StatusOr<std::unique_ptr<RnnStateTensorDescriptor>>
  CreateRnnStateTensorDescriptor(int num_layer, int batch_size, int data_size,
                                 DataType data_type) const;
  absl::Status GetRnnAlgorithms(
      std::vector<AlgorithmDesc>* out_algorithms) const;

  absl::Status DoRnnForward(Stream* stream, const RnnDescriptor& rnn_desc,
                            const RnnSequenceTensorDescriptor& input_desc,
                            const DeviceAddressBase& input_data,
                            const DeviceAddress<int>& seq_lengths_data,
                            const RnnStateTensorDescriptor& input_h_desc,
                            const DeviceAddressBase& input_h_data,
                            const RnnStateTensorDescriptor& input_c_desc,
                            const DeviceAddressBase& input_c_data,
                            const DeviceAddressBase& params,
                            const RnnSequenceTensorDescriptor& output_desc,
                            DeviceAddressBase* output_data,
                            const RnnStateTensorDescriptor& output_h_desc,
                            DeviceAddressBase* output_h_data,
                            const RnnStateTensorDescriptor& output_c_desc,
                            DeviceAddressBase* output_c_data, bool is_training,
                            ScratchAllocator* reserve_space_allocator,
                            ScratchAllocator* workspace_allocator,
                            ProfileResult* output_profile_result) const;
  absl::Status DoRnnBackward(Stream* stream, const RnnDescriptor& rnn_desc,
                             const RnnSequenceTensorDescriptor& input_desc,
                             const DeviceAddressBase& input_data,
                             const DeviceAddress<int>& seq_lengths_data,
                             const RnnStateTensorDescriptor& input_h_desc,
                             const DeviceAddressBase& input_h_data,
                             const RnnStateTensorDescriptor& input_c_desc,
                             const DeviceAddressBase& input_c_data,
                             const DeviceAddressBase& params,
                             const RnnSequenceTensorDescriptor& output_desc,
                             const DeviceAddressBase& output_data,
                             const RnnStateTensorDescriptor& output_h_desc,
                             const DeviceAddressBase& output_h_data,
                             const RnnStateTensorDescriptor& output_c_desc,
                             const DeviceAddressBase& output_c_data,
                             const DeviceAddressBase& output_backprop_data,
                             const DeviceAddressBase& output_h_backprop_data,
                             const DeviceAddressBase& output_c_backprop_data,
                             DeviceAddressBase* input_backprop_data,
                             DeviceAddressBase* input_h_backprop_data,
                             DeviceAddressBase* input_c_backprop_data,
                             DeviceAddressBase* params_backprop_data,
                             DeviceAddress<uint8_t>* reserve_space_data,
                             ScratchAllocator* workspace_allocator,
                             ProfileResult* output_profile_result) const;

  // The labels and lengths are in host memory, so `DoCtcLoss` waits for the
  // stream while it copies them, and cannot be recorded. The op `ctc_loss` can.
  absl::Status DoPrepareForCtcLoss(Stream* stream, DataType element_type,
                                   const RnnStateTensorDescriptor& probs_desc,
                                   const RnnStateTensorDescriptor& grads_desc,
                                   absl::Span<const int> labels_data,
                                   absl::Span<const int> labels_lengths_data,
                                   absl::Span<const int> input_lengths_data,
                                   const EngineOptions& engine_options,
                                   ScratchAllocator* scratch_allocator,
                                   DeviceAddress<uint8_t>* scratch_memory,
                                   int* ctc_loss_algo_id) const;
  absl::Status DoCtcLoss(
      Stream* stream, DataType element_type,
      const RnnStateTensorDescriptor& probs_desc, DeviceAddressBase probs_data,
      absl::Span<const int> labels_data,
      absl::Span<const int> labels_lengths_data,
      absl::Span<const int> input_lengths_data, DeviceAddressBase costs_data,
      const RnnStateTensorDescriptor& grads_desc, DeviceAddressBase grads_data,
      DeviceAddress<uint8_t> scratch_memory, int ctc_loss_algo_id) const;

 protected:
  void set_target(Target target);

 private:
  std::unique_ptr<Target> target_;
  std::unique_ptr<ImmediateCalls> immediate_calls_;
};

}  // namespace sednn::dnn
