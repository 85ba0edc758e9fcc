#pragma once

#include <memory>
#include <vector>

#include "dnn/host/loop.h"
#include "dnn/host/row.h"
#include "dnn/host/totals.h"

namespace sednn::host {

// A tensor as a loop walks it, with a stride for each of the loop's axes.
struct Walked {
  DType dtype;
  void* data;
  Dims strides;
  int64_t offset = 0;
  int64_t pitch = 0;  // Of a gather's table, from an index to the next.
};

// A loop's instructions for one task, and room for a row of each value.
class Frame {
 public:
  // `tensors` are the loop's outputs and inputs, and then by node: an iota's
  // index, or a gather's table and indices. It keeps the reference.
  // Each reduction gets so many `results`.
  Frame(const Loop& loop, const std::vector<Walked>& tensors, int64_t results);

  // The visit's first tensor only gives the order.
  void Run(const StridedLoop::Visit& visit);

  // In the order of the outputs.
  std::vector<Totals> TakeTotals() && { return std::move(totals_); }

  struct Instruction {
    // Chosen by the type in which it computes.
    void (*run)(const Instruction&, int64_t count);
    const Row* result;
    std::vector<const Row*> operands;
    const Formula* formula = nullptr;
    const Formula::Parameters* parameters = nullptr;
    Totals* totals = nullptr;
    int64_t table_size = 0;
    int64_t table_pitch = 0;
  };

 private:
  // The extra cache line keeps rows from sharing the low bits of addresses.
  struct alignas(64) Room {
    int64_t elements[kMaxRow + 8];
  };

  void AddFormula(const Graph& graph, const Node& node,
                  const std::vector<const Row*>& rows);

  const std::vector<Walked>& walked_;
  std::vector<Row> tensors_;
  std::vector<Kept> kept_;         // By tensor.
  std::vector<Row> computed_;      // By value.
  std::unique_ptr<Room[]> rooms_;  // By value, and then by tensor.
  std::vector<Totals> totals_;
  std::vector<Instruction> instructions_;
};

}  // namespace sednn::host
