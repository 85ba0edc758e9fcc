#include "dnn/host/attention_function.h"

#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"

namespace sednn::host {
namespace {

Graph Trace(const ByName<TensorView>& operands, DType real,
            RowFunction::Definition define) {
  GraphBuilder builder;
  ByName<Value> inputs;
  const auto add = [&](std::string_view name, DType dtype) {
    inputs[name] = builder.Input(std::string(name), dtype, {});
  };
  add("score", real);
  for (const std::string_view axis : kScoreAxes) add(axis, kI64);
  for (const std::string_view aux : kAuxOperands) {
    if (operands.contains(aux))
      add(aux, IsFloat(operands.at(aux).type.dtype) ? real : kI64);
  }
  int count = 0;
  for (const Value result : define(inputs))
    builder.Output(absl::StrCat("result", count++), result);
  return RemoveDeadNodes(std::move(builder).Build().value()).value();
}

// Whether `input` is used as more than a table.
bool IsReadInPlace(const Graph& graph, ValueId input) {
  return std::ranges::count(graph.outputs(), input, &Port::value) > 0 ||
         std::ranges::any_of(graph.nodes(), [&](const Node& node) {
           const auto first =
               node.operands.begin() + (node.op.As<LookupOp>() ? 1 : 0);
           return std::count(first, node.operands.end(), input) > 0;
         });
}

}  // namespace

template <typename T>
void ReadScoreRow(const TensorView& x, const ScoreRow& row, T* values) {
  const Dims strides = BroadcastStrides(x.type.dims, x.strides, 4);
  ReadRow(x.type.dtype, x.data,
          OffsetOf({row.batch, row.head, row.query, row.keys.start}, strides),
          strides[3], row.keys.size, values);
}

RowFunction::RowFunction(const ByName<TensorView>& operands, DType real,
                         Definition define)
    : operands_(operands), graph_(Trace(operands, real, define)) {
  for (const Port& input : graph_.inputs()) {
    if (IsReadInPlace(graph_, input.value)) inputs_.push_back(input);
  }
}

template <typename T>
RowFunction::Values RowFunction::Evaluate(const ScoreRow& row,
                                          const T* scores) const {
  Values values(graph_, row.keys.size);
  for (const Port& input : inputs_) {
    if (input.name == "score") {
      values.Store(input.value, scores);
      continue;
    }
    WithAccumulator(input.type.dtype,
                    [&]<typename U>() { SetInput<U>(input, row, values); });
  }
  for (const Node& node : graph_.nodes()) {
    const bool has_data = !node.operands.empty() && !node.op.As<LookupOp>();
    const ValueId data = has_data ? node.operands.back() : node.results[0];
    WithAccumulator(graph_.type(data).dtype,
                    [&]<typename U>() { Compute<U>(node, values); });
  }
  return values;
}

template <typename T>
void RowFunction::SetInput(const Port& input, const ScoreRow& row,
                           Values& values) const {
  std::vector<T> x(row.keys.size,
                   static_cast<T>(input.name == "batch"  ? row.batch
                                  : input.name == "head" ? row.head
                                                         : row.query));
  if (input.name == "key")
    std::iota(x.begin(), x.end(), static_cast<T>(row.keys.start));
  if (input.name.starts_with("aux"))
    ReadScoreRow(operands_.at(input.name), row, x.data());
  values.Store(input.value, x.data());
}

template <typename T>
void RowFunction::Compute(const Node& node, Values& values) const {
  if (node.op.As<LookupOp>()) return ReadTable<T>(node, values);
  const int64_t count = values.count_;
  const int64_t last = std::max<int64_t>(std::ssize(node.operands) - 1, 0);
  std::vector<T> x((last + 1) * count);
  for (int64_t i = 0; i < std::ssize(node.operands); ++i)
    values.Load(node.operands[i], &x[i * count]);
  if (const auto* constant = node.op.As<ConstantOp>()) {
    constant->value.Store(AccumulatorType(graph_.type(node.results[0]).dtype),
                          x.data());
    std::ranges::fill(x, T{x[0]});
  } else if (const auto* op = node.op.As<PointwiseOp>()) {
    op->FormulaFor(graph_.type(node.operands.back()).dtype)(
        x.data(), &x[std::min<int64_t>(1, last) * count], &x[last * count],
        x.data(), count, op->parameters);
  }
  // A conversion is this store alone.
  values.Store(node.results[0], x.data());
}

template <typename T>
void RowFunction::ReadTable(const Node& lookup, Values& values) const {
  constexpr int64_t kOutside = -1;
  const TensorView& table = operands_.at(graph_.value(lookup.operands[0]).name);
  std::vector<int64_t> offsets(values.count_);
  std::vector<double> indices(values.count_);
  for (int axis = 0; axis < table.type.rank(); ++axis) {
    values.Load(lookup.operands[axis + 1], indices.data());
    const auto size = static_cast<double>(table.type.dims[axis]);
    for (int64_t j = 0; j < values.count_; ++j) {
      // `convert` makes 0 of a NaN.
      const double index = std::isnan(indices[j]) ? 0 : indices[j];
      offsets[j] =
          offsets[j] != kOutside && index >= 0 && index < size
              ? offsets[j] + static_cast<int64_t>(index) * table.strides[axis]
              : kOutside;
    }
  }
  std::vector<T> found(values.count_);
  for (int64_t j = 0; j < values.count_; ++j) {
    if (offsets[j] != kOutside)
      ReadRow(table.type.dtype, table.data, offsets[j], 1, 1, &found[j]);
  }
  values.Store(lookup.results[0], found.data());
}

template void ReadScoreRow(const TensorView&, const ScoreRow&, float*);
template void ReadScoreRow(const TensorView&, const ScoreRow&, double*);
template RowFunction::Values RowFunction::Evaluate(const ScoreRow&,
                                                   const float*) const;
template RowFunction::Values RowFunction::Evaluate(const ScoreRow&,
                                                   const double*) const;

}  // namespace sednn::host
