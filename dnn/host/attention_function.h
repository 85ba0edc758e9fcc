// Evaluates attention's functions for one query and a run of keys at a time.
#pragma once

#include "absl/functional/function_ref.h"
#include "dnn/host/blocks.h"

namespace sednn::host {

// The scores of one query.
struct ScoreRow {
  int64_t batch;
  int64_t head;
  int64_t query;
  Span keys;
};

// The elements at `row` of a tensor that broadcasts to the scores.
template <typename T>
void ReadScoreRow(const TensorView& x, const ScoreRow& row, T* values);

class RowFunction {
 public:
  // Gives the results for one score. It gets "score", the positions and the aux
  // operands as scalars, and may use numbers, pointwise ops and lookups.
  using Definition =
      absl::FunctionRef<std::vector<Value>(const ByName<Value>& inputs)>;

  // What one evaluation computed.
  class Values {
   public:
    // Converts the result of this number. T is float, double or int64_t.
    template <typename T>
    void Read(size_t result, T* values) const {
      Load(graph_.outputs()[result].value, values);
    }

   private:
    friend class RowFunction;

    Values(const Graph& graph, int64_t count)
        : graph_(graph), count_(count), rows_(graph.values().size() * count) {}

    template <typename T>
    void Load(ValueId id, T* values) const {
      ReadRow(graph_.type(id).dtype, &rows_[id * count_], 0, 1, count_, values);
    }
    template <typename T>
    void Store(ValueId id, const T* values) {
      WriteRow(graph_.type(id).dtype, &rows_[id * count_], 0, 1, count_,
               values);
    }

    const Graph& graph_;
    int64_t count_;
    std::vector<int64_t> rows_;  // Room for each value, in its own type.
  };

  // Floats are computed as `real`, which is f32 or f64. `operands` are those of
  // the op, and must outlive this.
  RowFunction(const ByName<TensorView>& operands, DType real,
              Definition define);

  // `scores` may be null if no result depends on them.
  template <typename T>
  Values Evaluate(const ScoreRow& row, const T* scores) const;

 private:
  template <typename T>
  void SetInput(const Port& input, const ScoreRow& row, Values& values) const;
  template <typename T>
  void Compute(const Node& node, Values& values) const;
  template <typename T>
  void ReadTable(const Node& lookup, Values& values) const;

  const ByName<TensorView>& operands_;
  Graph graph_;
  std::vector<Port> inputs_;  // Those that are more than tables.
};

}  // namespace sednn::host
