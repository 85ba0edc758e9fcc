// XLA's CTC calls as a graph. Their scratch memory holds the labels and
// lengths, and then the workspace.
#include <algorithm>
#include <bit>

#include "dnn/calls/immediate_calls.h"
#include "dnn/calls/translator.h"
#include "dnn/compiler/program/program.h"
#include "dnn/dnn_support.h"
#include "dnn/ops/sequence/ctc.h"
#include "dnn/ops/sequence/unroll.h"
#include "dnn/ops/shape.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// The ids say whether it must repeat its bits, as cuDNN's do.
constexpr int kDeterministic = 0;
constexpr int kAny = 1;

struct CtcProblem {
  static absl::StatusOr<CtcProblem> Of(DataType type,
                                       const RnnStateTensorDescriptor& probs,
                                       const RnnStateTensorDescriptor& grads,
                                       absl::Span<const int> labels,
                                       absl::Span<const int> label_lengths,
                                       absl::Span<const int> input_lengths);

  int64_t table_bytes() const {
    return RoundUp(std::ssize(table) * int64_t{sizeof(int)},
                   kWorkspaceAlignment);
  }

  Graph graph;  // The logits, the table, the costs and the gradients.
  // For each sample: its two lengths, and its labels.
  std::vector<int> table;
};

absl::StatusOr<CtcProblem> CtcProblem::Of(DataType type,
                                          const RnnStateTensorDescriptor& probs,
                                          const RnnStateTensorDescriptor& grads,
                                          absl::Span<const int> labels,
                                          absl::Span<const int> label_lengths,
                                          absl::Span<const int> input_lengths) {
  if (type != DataType::kFloat || probs.data_type != type ||
      grads.data_type != type)
    return Invalid("CTC takes only floats");
  const int64_t batch = probs.batch_size;
  if (std::ssize(label_lengths) != batch ||
      std::ssize(input_lengths) != batch) {
    return Invalid(
        "there are %d label lengths and %d input lengths for %d samples",
        label_lengths.size(), input_lengths.size(), batch);
  }
  int64_t total = 0;
  uint32_t longest = 0;
  for (int64_t i = 0; i < batch; ++i) {
    if (label_lengths[i] < 0 || input_lengths[i] < 0 ||
        input_lengths[i] > probs.num_layers) {
      return Invalid("sample %d has %d labels, and %d of the %d steps", i,
                     label_lengths[i], input_lengths[i], probs.num_layers);
    }
    total += label_lengths[i];
    longest = std::max<uint32_t>(longest, label_lengths[i]);
  }
  if (total != std::ssize(labels))
    return Invalid("the label lengths add up to %d, but there are %d labels",
                   total, labels.size());
  for (const int label : labels) {
    if (label < 1 || label >= probs.data_size)
      return Invalid(
          "a label must lie in [1, %d), since 0 is the blank, got %d",
          probs.data_size, label);
  }

  // Rounded up, so that a few graphs serve all batches.
  const int64_t room = std::bit_ceil(longest);
  CtcProblem problem = {.table = std::vector<int>(batch * (2 + room))};
  for (int64_t i = 0; i < batch; ++i) {
    const auto row = problem.table.begin() + i * (2 + room);
    row[0] = input_lengths[i];
    row[1] = label_lengths[i];
    std::ranges::copy(labels.first(label_lengths[i]), row + 2);
    labels.remove_prefix(label_lengths[i]);
  }
  Translator t("ctc loss");
  const Value logits =
      t.Input("probs", {type, Dims{probs.num_layers, batch, probs.data_size}});
  const Value table =
      t.Input("labels", {DataType::kInt32, Dims{batch, 2 + room}});
  const auto column = [&](int64_t i) {
    return Reshape(Columns(table, i, 1), {batch});
  };
  const std::vector<Value> results = Apply(
      CtcLossOp(), {logits, Columns(table, 2, room), column(0), column(1)});
  t.Output("costs", results[0], {type, Dims{batch}});
  t.Output("grads", results[1],
           {type, Dims{grads.num_layers, grads.batch_size, grads.data_size}});
  ASSIGN_OR_RETURN(problem.graph, std::move(t).Finish());
  return problem;
}

// The operands' addresses come later, so it is built for the least alignment.
absl::StatusOr<std::shared_ptr<const OpRunnerBase>> RunnerOf(
    ImmediateCalls& calls, Stream* stream, const Graph& graph, int algorithm) {
  if (algorithm != kDeterministic && algorithm != kAny)
    return Invalid("%d is no algorithm of CTC", algorithm);
  return calls.Prepare(
      graph, {.stream = stream,
              .options = {.deterministic = algorithm == kDeterministic,
                          .alignment = sizeof(float)}});
}

}  // namespace

absl::Status DnnSupport::DoPrepareForCtcLoss(
    Stream* stream, DataType element_type,
    const RnnStateTensorDescriptor& probs_desc,
    const RnnStateTensorDescriptor& grads_desc,
    absl::Span<const int> labels_data,
    absl::Span<const int> labels_lengths_data,
    absl::Span<const int> input_lengths_data,
    const EngineOptions& engine_options, ScratchAllocator* scratch_allocator,
    DeviceAddress<uint8_t>* scratch_memory, int* ctc_loss_algo_id) const {
  if (scratch_allocator == nullptr || scratch_memory == nullptr ||
      ctc_loss_algo_id == nullptr)
    return Invalid("the allocator and the two results must not be null");
  ASSIGN_OR_RETURN(
      const CtcProblem problem,
      CtcProblem::Of(element_type, probs_desc, grads_desc, labels_data,
                     labels_lengths_data, input_lengths_data));
  *ctc_loss_algo_id =
      engine_options.require_determinism ? kDeterministic : kAny;
  ASSIGN_OR_RETURN(
      const auto runner,
      RunnerOf(*immediate_calls_, stream, problem.graph, *ctc_loss_algo_id));
  ASSIGN_OR_RETURN(*scratch_memory, scratch_allocator->AllocateBytes(
                                        problem.table_bytes() +
                                        runner->executable().workspace_size()));
  return absl::OkStatus();
}

absl::Status DnnSupport::DoCtcLoss(
    Stream* stream, DataType element_type,
    const RnnStateTensorDescriptor& probs_desc, DeviceAddressBase probs_data,
    absl::Span<const int> labels_data,
    absl::Span<const int> labels_lengths_data,
    absl::Span<const int> input_lengths_data, DeviceAddressBase costs_data,
    const RnnStateTensorDescriptor& grads_desc, DeviceAddressBase grads_data,
    DeviceAddress<uint8_t> scratch_memory, int ctc_loss_algo_id) const {
  ASSIGN_OR_RETURN(
      const CtcProblem problem,
      CtcProblem::Of(element_type, probs_desc, grads_desc, labels_data,
                     labels_lengths_data, input_lengths_data));
  ASSIGN_OR_RETURN(
      const auto runner,
      RunnerOf(*immediate_calls_, stream, problem.graph, ctc_loss_algo_id));
  const int64_t workspace = runner->executable().workspace_size();
  if (scratch_memory.size() < problem.table_bytes() + workspace) {
    return Invalid("the scratch memory needs %d bytes, got %d",
                   problem.table_bytes() + workspace, scratch_memory.size());
  }
  if (stream->IsCapturing())
    return Invalid(
        "labels in host memory cannot be recorded; use the op ctc_loss");
  DeviceAddressBase table =
      scratch_memory.GetByteSlice(0, problem.table_bytes());
  ASSIGN_OR_RETURN(
      const StreamWork work,
      runner->WorkFor(*stream,
                      {probs_data, table, costs_data, grads_data,
                       scratch_memory.GetByteSlice(table.size(), workspace)}));
  RETURN_IF_ERROR(stream->Memcpy(&table, problem.table.data(),
                                 problem.table.size() * sizeof(int)));
  RETURN_IF_ERROR(stream->BlockHostUntilDone());
  return work(*stream);
}

}  // namespace sednn::dnn
