#include "dnn/host/frame.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace sednn::host {
namespace {

using Instruction = Frame::Instruction;

template <typename T>
void Copy(const Instruction& copy, int64_t count) {
  alignas(64) T values[kMaxRow];
  copy.result->Write(count, copy.operands[0]->Read(count, values));
}

// Its operand has no data: the offsets are the values.
void Count(const Instruction& iota, int64_t count) {
  const RowBlock index = iota.operands[0]->block;
  // A result that only the loop has is still there from the last visit.
  if (std::exchange(iota.operands[0]->kept->block, index) == index &&
      iota.result->block.count == 0)
    return;
  alignas(64) int64_t copy[kMaxRow];
  auto* const in_place = iota.result->InPlace<int64_t>();
  Vectorized([index, values = in_place ? in_place : copy] {
    const auto [offset, rows, step, length, stride] = index.Joined();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length; ++i)
        values[row * length + i] = offset + row * step + i * stride;
    }
  });
  if (in_place == nullptr) iota.result->Write(count, copy);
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

constexpr int64_t kLongRow = 8;

// Each row of the block is long, and has one index.
template <typename Word>
void GatherRows(const Instruction& gather, Word* values) {
  const Row& indices = *gather.operands[1];
  const auto [offset, rows, step, count, stride] = gather.operands[0]->block;
  const auto* const table = static_cast<const Word*>(gather.operands[0]->data);
  int64_t chosen[kMaxRow];
  ReadRow(indices.dtype, indices.data, indices.block.offset, indices.block.step,
          rows, chosen);
  for (int64_t row = 0; row < rows; ++row, values += count) {
    if (chosen[row] < 0 || chosen[row] >= gather.table_size) {
      std::fill_n(values, count, 0);
      continue;
    }
    const Word* const from =
        table + offset + row * step + chosen[row] * gather.table_pitch;
    if (stride == 1 && count <= 4 * kLongRow) {  // Too short to call libc for.
      for (int64_t next = 0; next < count; next += kLongRow) {
        const int64_t i = std::min(next, count - kLongRow);
        std::memcpy(values + i, from + i, kLongRow * sizeof(Word));
      }
    } else if (stride == 1) {
      std::copy_n(from, count, values);
    } else {
      for (int64_t i = 0; i < count; ++i) values[i] = from[i * stride];
    }
  }
}

template <typename Word>
void GatherElements(const Instruction& gather, Word* __restrict values) {
  const RowBlock block = gather.operands[0]->block.Joined();
  const auto* const table = static_cast<const Word*>(gather.operands[0]->data);
  const uint64_t size = gather.table_size;
  const int64_t pitch = gather.table_pitch;
  alignas(64) int64_t copy[kMaxRow];
  const int64_t* chosen = gather.operands[1]->Read(block.size(), copy);
  for (int64_t row = 0; row < block.rows; ++row) {
    int64_t at = block.offset + row * block.step;
    for (int64_t i = 0; i < block.count; ++i, at += block.stride) {
      const int64_t index = *chosen++;
      *values++ =
          static_cast<uint64_t>(index) < size ? table[at + index * pitch] : 0;
    }
  }
}

template <typename Word>
void Gather(const Instruction& gather, int64_t count) {
  alignas(64) Word copy[kMaxRow];
  Word* const in_place = gather.result->Contiguous<Word>();
  const RowBlock& indices = gather.operands[1]->block;
  (indices.stride == 0 && indices.count >= kLongRow
       ? GatherRows<Word>
       : GatherElements<Word>)(gather, in_place ? in_place : copy);
  if (in_place != nullptr) return;
  const Row gathered = {gather.result->dtype, copy};
  WithAccumulator(gathered.dtype, [&]<typename T>() {
    alignas(64) T values[kMaxRow];
    gather.result->Write(count, gathered.Read(count, values));
  });
}

void Absorb(const Instruction& reduction, int64_t) {
  reduction.totals->Absorb(*reduction.operands[0], reduction.result->block);
}

}  // namespace

Frame::Frame(const Loop& loop, const std::vector<Walked>& tensors,
             int64_t results)
    : walked_(tensors),
      tensors_(tensors.size()),
      kept_(tensors.size()),
      computed_(loop.graph().values().size()),
      rooms_(std::make_unique_for_overwrite<Room[]>(computed_.size() +
                                                    tensors.size())) {
  const Graph& graph = loop.graph();
  const std::vector<ValueId>& outputs = loop.outputs();
  for (size_t i = 0; i < tensors.size(); ++i) {
    kept_[i].values = &rooms_[computed_.size() + i];
    tensors_[i] = {tensors[i].dtype, tensors[i].data, {}, &kept_[i]};
  }
  std::vector<const Row*> rows(computed_.size());
  size_t next = outputs.size();
  for (const ValueId id : loop.inputs()) rows[id] = &tensors_[next++];
  for (const Node& node : graph.nodes()) {
    const ValueId id = node.results[0];
    if (rows[id] != nullptr || node.op.As<ReduceOp>()) continue;
    if (node.op.As<ReshapeOp>() && id != outputs[0]) {
      rows[id] = rows[node.operands[0]];
      continue;
    }
    computed_[id] = {graph.type(id).dtype, &rooms_[id]};
    // An output may lie on an input, so only the last op writes one itself.
    rows[id] = id == outputs[0] ? tensors_.data() : &computed_[id];
    if (node.op.As<IotaOp>()) {
      instructions_.push_back({Count, rows[id], {&tensors_[next++]}});
    } else if (const auto* gather = node.op.As<GatherOp>()) {
      const ValueId indices = node.operands[1];
      const bool is_computed = std::ranges::count(loop.inputs(), indices) == 0;
      Instruction& added = instructions_.emplace_back(Instruction{
          .result = rows[id],
          .operands = {&tensors_[next],
                       is_computed ? rows[indices] : &tensors_[next + 1]},
          .table_size = graph.type(node.operands[0]).dims[gather->axis],
          .table_pitch = tensors[next].pitch});
      WithWord(rows[id]->dtype, [&]<typename W>() { added.run = Gather<W>; });
      next += 2;
    } else if (node.op.As<PointwiseOp>()) {
      AddFormula(graph, node, rows);
    } else {
      instructions_.push_back(Copying(rows[node.operands[0]], rows[id]));
    }
  }
  totals_.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Node& node = *graph.producer(outputs[i]);
    if (const auto* reduction = node.op.As<ReduceOp>()) {
      totals_.emplace_back(*reduction->mode, graph.type(outputs[i]).dtype,
                           results);
      instructions_.push_back({.run = Absorb,
                               .result = &tensors_[i],
                               .operands = {rows[node.operands[0]]},
                               .totals = &totals_.back()});
    }
  }
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (const Row* const row = rows[outputs[i]])
      instructions_.push_back(Copying(row, &tensors_[i]));
  }
}

void Frame::Run(const StridedLoop::Visit& visit) {
  for (int i = 0; i < std::ssize(tensors_); ++i) {
    tensors_[i].block = visit.In(1 + i);
    tensors_[i].block.offset += walked_[i].offset;
  }
  for (const Instruction& next : instructions_)
    next.run(next, visit.rows * visit.count);
}

void Frame::AddFormula(const Graph& graph, const Node& node,
                       const std::vector<const Row*>& rows) {
  const PointwiseOp& op = *node.op.As<PointwiseOp>();
  // A truth value stays in the type in which it was computed.
  DType dtype = rows[node.operands.back()]->dtype;
  if (!op.FormulaFor(dtype).defined())
    dtype = graph.type(node.operands.back()).dtype;
  if (DType& kept = computed_[node.results[0]].dtype; kept == kBool)
    kept = AccumulatorType(dtype);
  Instruction& added =
      instructions_.emplace_back(Instruction{.result = rows[node.results[0]],
                                             .formula = &op.FormulaFor(dtype),
                                             .parameters = &op.parameters});
  for (const ValueId id : node.operands) added.operands.push_back(rows[id]);
  WithAccumulator(dtype, [&]<typename T>() { added.run = Compute<T>; });
}

}  // namespace sednn::host
