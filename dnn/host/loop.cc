#include "dnn/host/loop.h"

#include <algorithm>
#include <memory>

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {
namespace {

constexpr int64_t kMaxRow = StridedLoop::kMaxRow;

// The elements of an input that were read last. A constant or an operand that
// broadcasts often gives the next visit the same.
struct Kept {
  void* values;
  DType dtype = kF32;
  RowBlock block;
};

// Where a value's current elements are.
struct Row {
  // Null unless they already are an array of T.
  template <typename T>
  T* InPlace() const {
    const bool aligned = reinterpret_cast<uintptr_t>(data) % alignof(T) == 0;
    return dtype == kDTypeOf<T> && aligned && block.stride == 1 &&
                   block.IsOneRow()
               ? static_cast<T*>(data) + block.offset
               : nullptr;
  }

  // The result is in place, in `copy` or in `kept`.
  template <typename T>
  const T* Read(int64_t count, T* copy) const {
    if (const T* values = InPlace<T>()) return values;
    if (kept != nullptr) {
      copy = static_cast<T*>(kept->values);
      if (kept->dtype == kDTypeOf<T> && kept->block == block) return copy;
      kept->dtype = kDTypeOf<T>;
      kept->block = block;
    }
    ReadBlock(dtype, data, With(count), copy);
    return copy;
  }

  template <typename T>
  void Write(int64_t count, const T* values) const {
    WriteBlock(dtype, data, With(count), values);
  }

  RowBlock With(int64_t count) const {
    return block.count > 0 ? block : RowBlock{.count = count};
  }

  DType dtype = kF32;
  void* data = nullptr;
  RowBlock block;  // Empty for a value that only the loop has.
  Kept* kept = nullptr;
};

struct Instruction {
  // Chosen by the type in which it computes.
  void (*run)(const Instruction&, int64_t count);
  const Row* result;
  std::vector<const Row*> operands;
  const Formula* formula = nullptr;
  const Formula::Parameters* parameters = nullptr;
};

template <typename T>
void Copy(const Instruction& copy, int64_t count) {
  alignas(64) T values[kMaxRow];
  copy.result->Write(count, copy.operands[0]->Read(count, values));
}

// Its operand has no data: the offsets are the values.
void Count(const Instruction& iota, int64_t count) {
  const RowBlock index = iota.operands[0]->block;
  int64_t values[kMaxRow];
  for (int64_t row = 0; row < index.rows; ++row) {
    const int64_t first = index.offset + row * index.step;
    for (int64_t i = 0; i < index.count; ++i)
      values[row * index.count + i] = first + i * index.stride;
  }
  iota.result->Write(count, values);
}

template <typename T>
void Compute(const Instruction& op, int64_t count) {
  alignas(64) T copies[3][kMaxRow];
  const T* rows[3] = {};
  const int last = static_cast<int>(op.operands.size()) - 1;
  for (int i = 0; i <= last; ++i)
    rows[i] = op.operands[i]->Read(count, copies[i]);
  T* const in_place = op.result->InPlace<T>();
  (*op.formula)(rows[0], rows[std::min(1, last)], rows[last],
                in_place ? in_place : copies[0], count, *op.parameters);
  if (in_place == nullptr) op.result->Write(count, copies[0]);
}

Instruction Copying(const Row* from, const Row* to) {
  Instruction copy = {nullptr, to, {from}};
  WithAccumulator(from->dtype, [&]<typename T>() { copy.run = Copy<T>; });
  return copy;
}

// One task's instructions, and room for a row of each value.
class Frame {
 public:
  // `tensors` are the rows of the outputs, the inputs and the iotas' indices.
  Frame(const Graph& graph, const Loop& loop, std::vector<Row> tensors)
      : tensors_(std::move(tensors)),
        computed_(graph.values().size()),
        room_(std::make_unique_for_overwrite<int64_t[]>(computed_.size() *
                                                        kMaxRow)) {
    std::vector<const Row*> rows(computed_.size());
    Row* next = &tensors_[loop.outputs().size()];
    kept_.reserve(loop.inputs().size());
    for (const ValueId id : loop.inputs()) {
      next->kept = &kept_.emplace_back(Kept{&room_[id * kMaxRow]});
      rows[id] = next++;
    }
    for (const Node& node : graph.nodes()) {
      const ValueId id = node.results[0];
      if (rows[id] != nullptr) continue;  // A constant.
      computed_[id] = {graph.type(id).dtype, &room_[id * kMaxRow]};
      // An output may lie on an input, so only the last op writes one itself.
      rows[id] = id == loop.outputs()[0] ? tensors_.data() : &computed_[id];
      if (node.op.As<IotaOp>()) {
        instructions_.push_back({Count, rows[id], {next++}});
      } else if (const auto* op = node.op.As<PointwiseOp>()) {
        AddFormula(*op, node, rows);
      } else {
        instructions_.push_back(Copying(rows[node.operands[0]], rows[id]));
      }
    }
    for (size_t i = 1; i < loop.outputs().size(); ++i)
      instructions_.push_back(Copying(rows[loop.outputs()[i]], &tensors_[i]));
  }

  void Run(const StridedLoop::Visit& visit) {
    for (int i = 0; i < std::ssize(tensors_); ++i)
      tensors_[i].block = visit.In(i);
    for (const Instruction& next : instructions_)
      next.run(next, visit.rows * visit.count);
  }

 private:
  void AddFormula(const PointwiseOp& op, const Node& node,
                  const std::vector<const Row*>& rows) {
    const DType dtype = rows[node.operands.back()]->dtype;
    Instruction& added =
        instructions_.emplace_back(Instruction{nullptr,
                                               rows[node.results[0]],
                                               {},
                                               &op.FormulaFor(dtype),
                                               &op.parameters});
    for (const ValueId id : node.operands) added.operands.push_back(rows[id]);
    WithAccumulator(dtype, [&]<typename T>() { added.run = Compute<T>; });
  }

  std::vector<Row> tensors_;
  std::vector<Kept> kept_;
  std::vector<Row> computed_;  // By value.
  std::unique_ptr<int64_t[]> room_;
  std::vector<Instruction> instructions_;
};

}  // namespace

bool Loop::Holds(const Op& op) {
  return op.As<PointwiseOp>() || op.As<ConvertOp>() || op.As<BroadcastOp>() ||
         op.As<IotaOp>();
}

absl::StatusOr<Loop> Loop::Of(const Piece& piece) {
  Loop loop;
  const Graph& graph = loop.graph_ = piece.graph;
  for (const Port& port : graph.inputs()) loop.inputs_.push_back(port.value);
  for (const Node& node : graph.nodes()) {
    if (node.op.As<ConstantOp>()) {
      loop.inputs_.push_back(node.results[0]);
    } else if (!Holds(node.op)) {
      return Decline("has no loop that holds %s", node.op.name());
    }
  }
  const ValueId last = piece.Work().back()->results[0];
  loop.outputs_ = {last};
  for (const Port& port : graph.outputs()) {
    if (port.type.dims != graph.type(last).dims)
      return Decline("needs outputs of one shape");
    if (port.value != last) loop.outputs_.push_back(port.value);
  }
  if (loop.outputs_.size() != graph.outputs().size())
    return Decline("needs the last result as one output");
  return loop;
}

void Loop::operator()(const Call& call) const {
  const TensorType& whole = call.out[0].type;
  std::vector<Dims> strides;
  std::vector<Row> tensors;
  const auto walk = [&](const TensorView& tensor) {
    strides.push_back(
        BroadcastStrides(tensor.type.dims, tensor.strides, whole.rank()));
    tensors.push_back({tensor.type.dtype, tensor.data});
  };
  std::ranges::for_each(call.out, walk);
  std::ranges::for_each(call.in, walk);
  for (const Node& node : graph_.nodes()) {
    if (const auto* iota = node.op.As<IotaOp>()) {
      TensorView index = {{kI64, iota->dims}, Dims(iota->dims.size())};
      index.strides[iota->axis] = 1;
      walk(index);
    }
  }
  const StridedLoop loop(whole.dims, strides, StridedLoop::kBlocks);
  const int64_t tasks = std::min(
      loop.visits(), CeilDiv(whole.elements(), StridedLoop::kElementsPerTask));
  call.pool.ParallelFor(tasks, [&](int64_t task) {
    const Span own = Share(task, tasks, loop.visits());
    Frame frame(graph_, *this, tensors);
    loop.RunSome(own.start, own.end(),
                 [&](const StridedLoop::Visit& visit) { frame.Run(visit); });
  });
}

}  // namespace sednn::host
