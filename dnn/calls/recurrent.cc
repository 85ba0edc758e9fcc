// XLA's recurrent networks as graphs.
#include <algorithm>
#include <array>

#include "dnn/calls/immediate_calls.h"
#include "dnn/calls/translator.h"
#include "dnn/dnn_support.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

constexpr int kAlgorithms = 3;
using RandomState = std::array<uint64_t, 2>;

}  // namespace

class RnnTranslator : public Translator {
 public:
  RnnTranslator(const Target& target, const RnnDescriptor& rnn,
                const RnnSequenceTensorDescriptor& input)
      : Translator("rnn"), rnn_(rnn), input_(input) {
    if (input.data_size != rnn.input_size_)
      Check(Invalid(
          "the network takes %d inputs, but the input descriptor has %d",
          rnn.input_size_, input.data_size));
    // If cuDNN takes the network with the descriptor's lengths, it gets those.
    const Memory x = Of(input);
    RnnAttributes whole = attributes_ = rnn.attributes_;
    whole.dropout = 0;
    if (input.has_short_sequences) whole.fixed_lengths = input.lengths;
    if (!target.rnn_reserve_size || !x.status.ok() ||
        (input.has_short_sequences && input.lengths.empty()))
      return;
    const int64_t bytes = target.rnn_reserve_size(whole, {x.dtype, x.dims}, {});
    if (bytes > 0) attributes_.fixed_lengths = whole.fixed_lengths;
    if (attributes_.dropout == 0) reserve_bytes_ = bytes;
  }

  const RnnAttributes& attributes() const { return attributes_; }
  // 0 if the backward must run the forward pass again.
  int64_t reserve_bytes() const { return reserve_bytes_; }
  Memory Reserve() const {
    Memory bytes(DataType::kInt8, Dims{reserve_bytes_});
    bytes.dtype = kU8;
    return bytes;
  }

  bool has_cell() const { return rnn_.attributes_.has_cell(); }

  Memory Of(const RnnSequenceTensorDescriptor& sequence) {
    const auto [steps, batch, size] = std::array<int64_t, 3>{
        sequence.max_seq_length, sequence.batch_size, sequence.data_size};
    if (!rnn_.padded_ && (sequence.has_short_sequences || !sequence.time_major))
      Check(Invalid(
          "short sequences and batch-major layouts need use_padded_io"));
    return {Checked(sequence.data_type),
            {steps, batch, size},
            sequence.time_major ? Dims{batch * size, size, 1}
                                : Dims{size, steps * size, 1}};
  }
  Memory Of(const RnnStateTensorDescriptor& state) {
    return {Checked(state.data_type),
            Dims{state.num_layers, state.batch_size, state.data_size}};
  }
  Memory Params() const { return {rnn_.type_, Dims{rnn_.layout_.size}}; }

  Value Optional(const std::string& name, const Memory& memory,
                 DeviceAddressBase address) {
    return address.is_null() ? Value() : Input(name, memory, address);
  }
  void OutputIfAsked(const std::string& name, Value value, const Memory& memory,
                     const DeviceAddressBase* address) {
    if (!AddressIn(address).is_null()) Output(name, value, memory, *address);
  }

  // `random_state` is null without dropout. As in cuDNN, if the descriptor says
  // that all sequences are full, the lengths in memory are ignored.
  RnnOperands Operands(const RnnStateTensorDescriptor& h_desc,
                       DeviceAddressBase h,
                       const RnnStateTensorDescriptor& c_desc,
                       DeviceAddressBase c, DeviceAddressBase lengths,
                       DeviceAddressBase random_state) {
    if (input_.has_short_sequences && lengths.is_null())
      Check(Invalid("short sequences need seq_lengths_data"));
    return {
        Optional("input_h", Of(h_desc), h),
        has_cell() ? Optional("input_c", Of(c_desc), c) : Value(),
        Optional("seq_lengths", {DataType::kInt32, Dims{input_.batch_size}},
                 input_.has_short_sequences && attributes_.fixed_lengths.empty()
                     ? lengths
                     : DeviceAddressBase()),
        Optional("state", State(), random_state)};
  }
  static Memory State() { return {DataType::kInt64, Dims{2}}; }

  absl::Status Run(ImmediateCalls& calls, Stream* stream,
                   ScratchAllocator* allocator, ProfileResult* profile) && {
    ImmediateCalls::Call call = {stream, addresses(), allocator,
                                 ToCompileOptions(rnn_.options_), profile};
    const AlgorithmDesc& algorithm = rnn_.algorithm_;
    RETURN_IF_ERROR(calls.Run(std::move(*this).Finish(), std::move(call)));
    if (profile != nullptr) profile->set_algorithm(algorithm);
    return absl::OkStatus();
  }

 private:
  DataType Checked(DataType type) {
    if (type != rnn_.type_)
      Check(Invalid("a descriptor has DataType %d, and the network %d",
                    static_cast<int>(type), static_cast<int>(rnn_.type_)));
    return type;
  }

  const RnnDescriptor& rnn_;
  const RnnSequenceTensorDescriptor& input_;
  RnnAttributes attributes_;
  int64_t reserve_bytes_ = 0;
};

RnnDescriptor::ParamsRegions RnnDescriptor::ParamsWeightRegions() const {
  ParamsRegions regions;
  for (const RnnLayout::Layer& layer : layout_.layers) {
    AddRegions(layer.w, layout_.gates, layout_.width * layer.input_size,
               regions);
    AddRegions(layer.r, layout_.gates, layout_.width * attributes_.hidden,
               regions);
    if (attributes_.cell > 0)
      AddRegions(layer.projection, 1, attributes_.hidden * layout_.width,
                 regions);
  }
  return regions;
}

RnnDescriptor::ParamsRegions RnnDescriptor::ParamsBiasRegions() const {
  ParamsRegions regions;
  for (const RnnLayout::Layer& layer : layout_.layers)
    AddRegions(layer.w_bias, 2 * layout_.gates, layout_.width, regions);
  return regions;
}

void RnnDescriptor::AddRegions(int64_t start, int64_t count, int64_t size,
                               ParamsRegions& regions) const {
  for (int64_t i = 0; i < count; ++i)
    regions.push_back(
        {(start + i * size) * element_bytes_, size * element_bytes_});
}

absl::StatusOr<std::unique_ptr<RnnDescriptor>> DnnSupport::CreateRnnDescriptor(
    int num_layers, int hidden_size, int input_size, int cell_size,
    int /*batch_size*/, RnnInputMode input_mode,
    RnnDirectionMode direction_mode, RnnMode rnn_mode, DataType data_type,
    const AlgorithmConfig& algorithm_config,
    const EngineOptions& engine_options, float dropout, uint64_t seed,
    ScratchAllocator* state_allocator, bool use_padded_io) const {
  constexpr std::string_view kModes[] = {"relu", "tanh", "lstm", "gru"};
  if (rnn_mode > RnnMode::kRnnGru || input_mode > RnnInputMode::kRnnSkipInput ||
      direction_mode > RnnDirectionMode::kRnnBidirectional) {
    return Invalid("the mode, input mode or direction is not supported");
  }
  const Memory element(data_type, Dims{});
  RETURN_IF_ERROR(element.status);
  if (!IsFloat(element.dtype) || IsMinifloat(element.dtype))
    return Invalid("a network needs floats of 16 bits or more, got %v",
                   element.dtype);
  auto rnn = std::make_unique<RnnDescriptor>();
  rnn->options_ = engine_options;
  if (const std::optional<AlgorithmDesc>& algorithm =
          algorithm_config.algorithm()) {
    if (algorithm->algo_id() < 0 || algorithm->algo_id() >= kAlgorithms ||
        !algorithm->TuningKnobs().empty())
      return Invalid("%s is no algorithm of a network", algorithm->ToString());
    if (algorithm->tensor_ops_enabled() &&
        (element.dtype == kF64 ||
         (element.dtype == kF32 && !engine_options.allow_tf32))) {
      return Invalid(
          "a tensor-op algorithm needs 16-bit floats, or float with TF32");
    }
    rnn->options_.allow_tf32 &= algorithm->tensor_ops_enabled();
  }
  rnn->attributes_ = {
      std::string(kModes[static_cast<int>(rnn_mode)]),
      hidden_size,
      cell_size >= 0 && cell_size <= hidden_size ? 0 : cell_size,
      num_layers,
      direction_mode == RnnDirectionMode::kRnnBidirectional,
      input_mode == RnnInputMode::kRnnSkipInput,
      dropout};
  ASSIGN_OR_RETURN(rnn->layout_, rnn->attributes_.Layout(input_size));
  rnn->algorithm_ = algorithm_config.algorithm().value_or(
      AlgorithmDesc(0, element.dtype != kF64 && engine_options.allow_tf32));
  rnn->input_size_ = input_size;
  rnn->type_ = data_type;
  rnn->element_bytes_ = ByteWidth(element.dtype);
  rnn->padded_ = use_padded_io;
  if (dropout == 0) return rnn;
  if (state_allocator == nullptr || target().executor == nullptr)
    return Invalid("dropout needs a state_allocator, on a real device");
  const RandomState state = {seed, 0};
  ASSIGN_OR_RETURN(rnn->dropout_state_,
                   state_allocator->AllocateBytes(sizeof(state)));
  RETURN_IF_ERROR(target().executor->SynchronousMemcpy(
      &rnn->dropout_state_, state.data(), sizeof(state)));
  return rnn;
}

absl::StatusOr<std::unique_ptr<RnnSequenceTensorDescriptor>>
DnnSupport::CreateRnnSequenceTensorDescriptor(int max_seq_length,
                                              int batch_size, int data_size,
                                              DataType data_type) const {
  if (max_seq_length < 1 || batch_size < 0 || data_size < 0)
    return Invalid(
        "a sequence needs a step and no negative size, got [%d,%d,%d]",
        max_seq_length, batch_size, data_size);
  return std::make_unique<RnnSequenceTensorDescriptor>(
      RnnSequenceTensorDescriptor{max_seq_length, batch_size, data_size,
                                  data_type});
}

absl::StatusOr<std::unique_ptr<RnnSequenceTensorDescriptor>>
DnnSupport::CreateRnnSequenceTensorDescriptor(int max_seq_length,
                                              int batch_size, int data_size,
                                              absl::Span<const int> seq_lengths,
                                              bool time_major,
                                              DataType data_type) const {
  ASSIGN_OR_RETURN(auto sequence,
                   CreateRnnSequenceTensorDescriptor(max_seq_length, batch_size,
                                                     data_size, data_type));
  if (std::ssize(seq_lengths) != batch_size)
    return Invalid("there are %d lengths for %d sequences", seq_lengths.size(),
                   batch_size);
  for (const int length : seq_lengths) {
    if (length < 0 || length > max_seq_length)
      return Invalid("a length must lie in [0, %d], got %d", max_seq_length,
                     length);
    sequence->has_short_sequences |= length < max_seq_length;
  }
  sequence->lengths.assign(seq_lengths.begin(), seq_lengths.end());
  sequence->time_major = time_major;
  return sequence;
}

absl::StatusOr<std::unique_ptr<RnnStateTensorDescriptor>>
DnnSupport::CreateRnnStateTensorDescriptor(int num_layer, int batch_size,
                                           int data_size,
                                           DataType data_type) const {
  RETURN_IF_ERROR(
      Memory(data_type, Dims{num_layer, batch_size, data_size}).status);
  return std::make_unique<RnnStateTensorDescriptor>(
      RnnStateTensorDescriptor{num_layer, batch_size, data_size, data_type});
}

absl::Status DnnSupport::GetRnnAlgorithms(
    std::vector<AlgorithmDesc>* out_algorithms) const {
  if (out_algorithms == nullptr) return Invalid("out_algorithms is null");
  out_algorithms->clear();
  for (int id = 0; id < kAlgorithms; ++id) {
    for (const bool tensor_ops : {false, true})
      out_algorithms->emplace_back(id, tensor_ops);
  }
  return absl::OkStatus();
}

absl::Status DnnSupport::DoRnnForward(
    Stream* stream, const RnnDescriptor& rnn_desc,
    const RnnSequenceTensorDescriptor& input_desc,
    const DeviceAddressBase& input_data,
    const DeviceAddress<int>& seq_lengths_data,
    const RnnStateTensorDescriptor& input_h_desc,
    const DeviceAddressBase& input_h_data,
    const RnnStateTensorDescriptor& input_c_desc,
    const DeviceAddressBase& input_c_data, const DeviceAddressBase& params,
    const RnnSequenceTensorDescriptor& output_desc,
    DeviceAddressBase* output_data,
    const RnnStateTensorDescriptor& output_h_desc,
    DeviceAddressBase* output_h_data,
    const RnnStateTensorDescriptor& output_c_desc,
    DeviceAddressBase* output_c_data, bool is_training,
    ScratchAllocator* reserve_space_allocator,
    ScratchAllocator* workspace_allocator,
    ProfileResult* output_profile_result) const {
  RnnTranslator t(target(), rnn_desc, input_desc);
  RnnAttributes attributes = t.attributes();
  if (!is_training) attributes.dropout = 0;
  if (is_training && reserve_space_allocator != nullptr)
    attributes.reserve_bytes = t.reserve_bytes();
  const Value x = t.Input("input", t.Of(input_desc), input_data);
  const Value weights = t.Input("params", t.Params(), params);
  const RnnOperands operands = t.Operands(
      input_h_desc, input_h_data, input_c_desc, input_c_data, seq_lengths_data,
      is_training ? rnn_desc.dropout_state_ : DeviceAddressBase());
  const RnnResults results = Rnn(x, weights, attributes, operands);
  t.Output("output", results.y, t.Of(output_desc), AddressIn(output_data));
  t.OutputIfAsked("output_h", results.h, t.Of(output_h_desc), output_h_data);
  if (t.has_cell())
    t.OutputIfAsked("output_c", results.c, t.Of(output_c_desc), output_c_data);
  if (is_training && reserve_space_allocator != nullptr) {
    // Without cuDNN's reserve, the backward needs only the state of the masks.
    ASSIGN_OR_RETURN(const DeviceAddressBase reserve,
                     reserve_space_allocator->AllocateBytes(std::max<int64_t>(
                         t.reserve_bytes(), sizeof(RandomState))));
    if (results.reserve)
      t.Output("reserve_space", results.reserve, t.Reserve(), reserve);
    if (operands.state)
      t.Output("reserve_space", operands.state, RnnTranslator::State(),
               reserve);
  } else if (operands.state) {
    return Invalid("training with dropout needs a reserve_space_allocator");
  }
  if (operands.state) t.Update("state", results.next_state);
  return std::move(t).Run(*immediate_calls_, stream, workspace_allocator,
                          output_profile_result);
}

absl::Status DnnSupport::DoRnnBackward(
    Stream* stream, const RnnDescriptor& rnn_desc,
    const RnnSequenceTensorDescriptor& input_desc,
    const DeviceAddressBase& input_data,
    const DeviceAddress<int>& seq_lengths_data,
    const RnnStateTensorDescriptor& input_h_desc,
    const DeviceAddressBase& input_h_data,
    const RnnStateTensorDescriptor& input_c_desc,
    const DeviceAddressBase& input_c_data, const DeviceAddressBase& params,
    const RnnSequenceTensorDescriptor& output_desc,
    const DeviceAddressBase& output_data,
    const RnnStateTensorDescriptor& output_h_desc,
    const DeviceAddressBase& /*output_h_data*/,
    const RnnStateTensorDescriptor& output_c_desc,
    const DeviceAddressBase& /*output_c_data*/,
    const DeviceAddressBase& output_backprop_data,
    const DeviceAddressBase& output_h_backprop_data,
    const DeviceAddressBase& output_c_backprop_data,
    DeviceAddressBase* input_backprop_data,
    DeviceAddressBase* input_h_backprop_data,
    DeviceAddressBase* input_c_backprop_data,
    DeviceAddressBase* params_backprop_data,
    DeviceAddress<uint8_t>* reserve_space_data,
    ScratchAllocator* workspace_allocator,
    ProfileResult* output_profile_result) const {
  const bool drops = rnn_desc.attributes_.dropout > 0;
  if (drops && AddressIn(reserve_space_data).is_null())
    return Invalid("dropout needs the forward's reserve space");
  RnnTranslator t(target(), rnn_desc, input_desc);
  const Value x = t.Input("input", t.Of(input_desc), input_data);
  const Value weights = t.Input("params", t.Params(), params);
  const RnnResults d = {
      t.Input("output_backprop", t.Of(output_desc), output_backprop_data),
      t.Optional("output_h_backprop", t.Of(output_h_desc),
                 output_h_backprop_data),
      t.has_cell() ? t.Optional("output_c_backprop", t.Of(output_c_desc),
                                output_c_backprop_data)
                   : Value()};
  RnnAttributes attributes = t.attributes();
  RnnResults forward;
  if (t.reserve_bytes() > 0 && !AddressIn(reserve_space_data).is_null()) {
    attributes.reserve_bytes = t.reserve_bytes();
    forward.y = t.Input("output", t.Of(output_desc), output_data);
    forward.reserve =
        t.Input("reserve_space", t.Reserve(), *reserve_space_data);
  }
  const RnnGradients gradients = RnnBackward(
      d, x, weights, attributes,
      t.Operands(input_h_desc, input_h_data, input_c_desc, input_c_data,
                 seq_lengths_data,
                 drops ? AddressIn(reserve_space_data) : DeviceAddressBase()),
      forward);
  t.Output("input_backprop", gradients.dx, t.Of(input_desc),
           AddressIn(input_backprop_data));
  t.OutputIfAsked("params_backprop", gradients.dparams, t.Params(),
                  params_backprop_data);
  t.OutputIfAsked("input_h_backprop", gradients.dh0, t.Of(input_h_desc),
                  input_h_backprop_data);
  if (t.has_cell())
    t.OutputIfAsked("input_c_backprop", gradients.dc0, t.Of(input_c_desc),
                    input_c_backprop_data);
  return std::move(t).Run(*immediate_calls_, stream, workspace_allocator,
                          output_profile_result);
}

}  // namespace sednn::dnn
