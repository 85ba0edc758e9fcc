#include "dnn/compiler/tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "dnn/compiler/program/program.h"
#include "dnn/graph/elements.h"
#include "dnn/ops/conv.h"
#include "dnn/ops/matmul.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

// The input that gets one NaN, to show whether a plan drops or spreads it.
// kNone if that NaN would reach so many results that few were checked as
// numbers.
int InputForNan(const Piece& piece) {
  constexpr int64_t kLeastReaches = 16;
  const Node& head = piece.Head();
  const auto is_pointwise = [](const Node* node) {
    return node->op.kind() == OpKind::kPointwise;
  };
  if (!piece.strict_numerics || head.operands.empty() ||
      std::ranges::count_if(piece.Work(), std::not_fn(is_pointwise)) > 1)
    return kNone;
  const int input = piece.OperandOf(head.operands[0]);
  if (input == kNone || piece.port(input).role == Role::kScalar) return kNone;
  const TensorType& x = piece.port(input).type;
  if (!std::isnan(RoundTo(x.dtype, NAN))) return kNone;
  // The elements of x that reach the same results as one does.
  int64_t alike = 1;
  if (const auto* conv = head.op.As<ConvOp>();
      conv != nullptr && conv->pass != ConvOp::kWgrad) {
    alike =
        x.dims[1] * Product(Spatial(piece.graph.type(head.operands[1]).dims));
  } else if (head.op.As<MatmulOp>() != nullptr) {
    alike = x.dims.back();
  } else if (!is_pointwise(&head)) {
    return kNone;
  }
  return x.elements() / alike >= kLeastReaches ? input : kNone;
}

}  // namespace

absl::StatusOr<Trial> Trial::Create(const Target& target, Stream& stream,
                                    const Allocator& allocate,
                                    const Piece& piece,
                                    int64_t workspace_size) {
  // A fully aligned operand is timed as allocators give it: on 256 bytes.
  std::vector<int> alignments = piece.alignments;
  std::ranges::replace(alignments, kFullAlignment, 256);
  ASSIGN_OR_RETURN(
      OperandBuffers operands,
      OperandBuffers::Create(stream, allocate, piece.graph, alignments));
  ASSIGN_OR_RETURN(
      GuardedBuffer workspace,
      GuardedBuffer::Create(stream, allocate,
                            RoundUp(workspace_size, kWorkspaceAlignment)));
  Trial trial(target, stream, allocate, piece, std::move(operands),
              std::move(workspace));
  RETURN_IF_ERROR(trial.FillInputs());
  return trial;
}

absl::Status Trial::FillInputs() {
  const RandomInputs random(piece_->graph);
  for (int i = 0; i < std::ssize(piece_->graph.inputs()); ++i) {
    RETURN_IF_ERROR(operands_.Fill(i, random.Pattern(i)));
  }
  const int input = InputForNan(*piece_);
  if (input == kNone) return absl::OkStatus();
  const Port& port = piece_->port(input);
  int64_t middle = 0;
  for (int axis = 0; axis < port.type.rank(); ++axis)
    middle += port.type.dims[axis] / 2 * port.strides[axis];
  const Tensor nan({port.type.dtype, {}}, {NAN});
  const uint64_t bytes = nan.bytes().size();
  DeviceAddressBase element =
      operands_.address(input).GetByteSlice(middle * bytes, bytes);
  RETURN_IF_ERROR(stream_->Memcpy(&element, nan.bytes().data(), bytes));
  return stream_->BlockHostUntilDone();
}

std::vector<void*> Trial::Pointers() const {
  std::vector<void*> pointers;
  for (const DeviceAddressBase& address : operands_.all()) {
    pointers.push_back(address.opaque());
  }
  return pointers;
}

absl::StatusOr<L2State> Trial::MakeL2State(const std::vector<bool>& cold_inputs,
                                           int repeats) const {
  std::vector<L2State::Operand> operands;
  for (int i = 0; i < piece_->port_count(); ++i) {
    const Role role = piece_->port(i).role;
    operands.push_back(
        {operands_.address(i), role == Role::kOutput   ? L2State::kOutput
                               : role == Role::kScalar ? L2State::kOnHost
                               : cold_inputs[i]        ? L2State::kCold
                                                       : L2State::kWarm});
  }
  return L2State::Create(*stream_, *allocate_, target_->device.l2_cache_size,
                         operands, repeats);
}

absl::StatusOr<std::unique_ptr<CommandBuffer>> Trial::Record(
    const Step& step, const std::vector<std::vector<void*>>& repeats) const {
  // The step gets the end of the workspace, so that an overrun hits the guard
  // zone even if other steps need more.
  const DeviceAddressBase all = workspace_.address();
  const int64_t size = RoundUp(step.workspace_size(), kWorkspaceAlignment);
  const auto work =
      [&step, repeats,
       workspace = all.GetByteSlice(all.size() - size, size)](Stream& stream) {
        for (const std::vector<void*>& pointers : repeats) {
          RETURN_IF_ERROR(step.Enqueue(stream, pointers, workspace.opaque()));
        }
        return absl::OkStatus();
      };
  return RecordAlone(*stream_->parent(), work);
}

absl::Status Trial::ComputeExpected(const Executable& trusted) {
  RETURN_IF_ERROR(FillInputs());  // A plan that was timed may have harmed them.
  std::vector<DeviceAddressBase> operands = operands_.all();
  std::vector<GuardedBuffer> expected;
  size_t port = piece_->graph.inputs().size();
  for (const Port& output : piece_->graph.outputs()) {
    ASSIGN_OR_RETURN(
        expected.emplace_back(),
        GuardedBuffer::Create(*stream_, *allocate_, output.bytes()));
    operands[port++] = expected.back().address();
  }
  RETURN_IF_ERROR(trusted.Run(*stream_, operands, workspace_.address()));
  expected_ = std::move(expected);
  return absl::OkStatus();
}

// Compares the raw memory, so the gaps between rows must stay poisoned too.
absl::Status Trial::Compare(size_t output, Tolerance tolerance) const {
  constexpr uint64_t kChunk = 16 << 20;
  constexpr uint64_t kPart = 128 << 10;  // For one thread.
  const int port = static_cast<int>(piece_->graph.inputs().size() + output);
  const DType dtype = piece_->port(port).type.dtype;
  const DeviceAddressBase got = operands_.address(port);
  const DeviceAddressBase want = expected_[output].address();
  const uint64_t half = std::min(kChunk, got.size());
  ASSIGN_OR_RETURN(const DeviceBuffer staging,
                   stream_->parent()->HostMemoryAllocate(2 * half));
  auto* const host = static_cast<char*>(staging.address().opaque());

  Difference difference;
  for (uint64_t start = 0; start < got.size(); start += kChunk) {
    const uint64_t size = std::min(kChunk, got.size() - start);
    RETURN_IF_ERROR(stream_->Memcpy(host, got.GetByteSlice(start, size), size));
    RETURN_IF_ERROR(
        stream_->Memcpy(host + half, want.GetByteSlice(start, size), size));
    RETURN_IF_ERROR(stream_->BlockHostUntilDone());
    std::vector<Difference> parts(CeilDiv(size, kPart));
    target_->pool->ParallelFor(std::ssize(parts), [&](int64_t i) {
      const auto bytes =
          static_cast<int64_t>(std::min(kPart, size - i * kPart));
      const TensorType type{dtype, {bytes * 8 / BitWidth(dtype)}};
      char* const first = host + i * kPart;
      parts[i] = Difference(TensorView{type, {1}, first},
                            TensorView{type, {1}, first + half});
    });
    for (const Difference& part : parts) difference.Merge(part);
  }
  return difference.Check(tolerance);
}

absl::Status Trial::Check(const Step& step, bool tf32,
                          const Executable& trusted) {
  if (expected_.empty()) RETURN_IF_ERROR(ComputeExpected(trusted));
  ASSIGN_OR_RETURN(const auto commands, Record(step, {Pointers()}));
  RETURN_IF_ERROR(operands_.PoisonAll());
  RETURN_IF_ERROR(FillInputs());
  RETURN_IF_ERROR(workspace_.Poison(*stream_));
  RETURN_IF_ERROR(commands->Submit(*stream_));
  RETURN_IF_ERROR(operands_.CheckGuards());
  RETURN_IF_ERROR(WithContext("workspace", workspace_.CheckGuards(*stream_)));
  const std::vector<Tolerance> tolerances = Tolerances(piece_->graph, tf32);
  for (size_t i = 0; i < tolerances.size(); ++i) {
    RETURN_IF_ERROR(Compare(i, tolerances[i]));
  }
  return absl::OkStatus();
}

}  // namespace sednn
