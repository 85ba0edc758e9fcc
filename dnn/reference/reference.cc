#include "dnn/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "dnn/graph/elements.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/array.h"
#include "dnn/reference/windows.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace reference;

// Each overload gives one element of the op's result.

Number At(const ConstantOp& op, const Arrays&, const Dims&) { return op.value; }

Number At(const IotaOp& op, const Arrays&, const Dims& index) {
  return Number(index[op.axis]).RoundedTo(op.type);
}

Number At(const ConvertOp& op, const Arrays& in, const Dims& index) {
  return in[0]->Exact(index).RoundedTo(op.to);
}

Number At(const PointwiseOp& op, const Arrays& in, const Dims& index) {
  Number x[3];
  for (size_t i = 0; i < in.size(); ++i) x[i] = in[i]->Exact(index);
  if (IsFloat(in.back()->dtype))
    return op.mode->real(x[0].real(), x[1].real(), x[2].real(), op.parameters);
  return op.mode->integer(x[0].integer(), x[1].integer(), x[2].integer());
}

Number At(const BroadcastOp&, const Arrays& in, const Dims& index) {
  return in[0]->Exact(index);
}

Number At(const ReshapeOp& op, const Arrays& in, const Dims& index) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) {
    offset = offset * op.dims[i] + index[i];
  }
  return in[0]->Exact(offset);
}

Number At(const TransposeOp& op, const Arrays& in, const Dims& index) {
  Dims source(index.size());
  for (size_t i = 0; i < index.size(); ++i) source[op.order[i]] = index[i];
  return in[0]->Exact(source);
}

Number At(const SliceOp& op, const Arrays& in, Dims index) {
  for (size_t i = 0; i < index.size(); ++i) {
    index[i] = op.start[i] + index[i] * op.step[i];
  }
  return in[0]->Exact(index);
}

Number At(const ConcatenateOp& op, const Arrays& in, Dims index) {
  size_t part = 0;
  while (!in[part]->Contains(index)) {
    index[op.axis] -= in[part++]->dims[op.axis];
  }
  return in[part]->Exact(index);
}

Number At(const PadOp& op, const Arrays& in, Dims index) {
  for (size_t i = 0; i < index.size(); ++i) index[i] -= op.before[i];
  return in[0]->Contains(index) ? in[0]->Exact(index) : op.value;
}

// Far enough from the limits for a size to be added.
int64_t ToIndex(double value) {
  return static_cast<int64_t>(std::clamp(value, -0x1p62, 0x1p62));
}

// `index`, with its entries for the axes of `indices` replaced by their choice.
Dims Indexed(int64_t axis, const Array& indices, Dims index) {
  const auto first = index.begin() + axis;
  const auto last = first + std::ssize(indices.dims);
  const int64_t chosen = ToIndex(indices[Dims(first, last)]);
  index.insert(index.erase(first, last), chosen);
  return index;
}

Number At(const GatherOp& op, const Arrays& in, const Dims& index) {
  const Dims from = Indexed(op.axis, *in[1], index);
  return in[0]->Contains(from) ? in[0]->Exact(from) : 0;
}

// Computes in doubles for a float type, and else in 64-bit integers.
Number Compute(const Formula& formula, DType dtype, Number a, Number b = 0) {
  if (IsFloat(dtype)) return formula(a.real(), b.real());
  return formula(a.integer(), b.integer());
}

Number At(const ReduceOp& op, const Arrays& in, Dims index) {
  const DType dtype = in[0]->dtype;
  const Reducer& reducer = op.mode->For(dtype);
  Dims sizes;
  for (const int64_t axis : op.axes) {
    sizes.push_back(in[0]->dims[axis]);
    if (!op.keep_dims) index.insert(index.begin() + axis, 0);
  }
  Number total = reducer.identity;
  ForEachIndex(sizes, [&](const Dims& inner) {
    for (size_t i = 0; i < inner.size(); ++i) index[op.axes[i]] = inner[i];
    total = Compute(reducer.combine, dtype, total,
                    Compute(reducer.map, dtype, in[0]->Exact(index)));
  });
  return Compute(reducer.finish, dtype, total, Product(sizes));
}

Number At(const MatmulOp&, const Arrays& in, const Dims& index) {
  const Array& a = *in[0];
  const Array& b = *in[1];
  Dims row = index;
  Dims column = index;
  row.back() = column.end()[-2] = 0;
  const int64_t a_start = a.Offset(row);
  const int64_t b_start = b.Offset(column);
  double sum = 0;
  for (int64_t k = 0; k < a.dims.back(); ++k) {
    sum += a.data[a_start + k] * b.data[b_start + k * b.dims.back()];
  }
  return sum;
}

Number At(const GroupedMatmulOp&, const Arrays& in, const Dims& index) {
  const Array& weights = *in[1];
  const std::vector<double>& offsets = in[2]->data;
  int64_t group = std::ssize(offsets) - 1;
  while (group >= 0 && offsets[group] > static_cast<double>(index[0])) --group;
  double sum = 0;
  for (int64_t k = 0; group >= 0 && k < weights.dims[1]; ++k) {
    sum += (*in[0])[{index[0], k}] *
           weights[{group % weights.dims[0], k, index[1]}];
  }
  return sum;
}

// Each overload fills the op's results, which start as zeros.

template <typename Primitive>
void Fill(const Primitive& op, const Arrays& in, std::vector<Array>& out) {
  int64_t next = 0;
  ForEachIndex(out[0].dims, [&](const Dims& index) {
    out[0].Set(next++, At(op, in, index));
  });
}

void Fill(const ScatterOp& op, const Arrays& in, std::vector<Array>& out) {
  Array& y = out[0] = *in[0];
  const Formula add = PointwiseOp(FindPointwiseMode("add")).FormulaFor(y.dtype);
  std::map<int64_t, Number> changed;  // By offset. A sum saturates only once.
  ForEachIndex(in[2]->dims, [&](const Dims& index) {
    const Dims to = Indexed(op.axis, *in[1], index);
    if (!y.Contains(to)) return;
    Number& value =
        changed.try_emplace(y.Offset(to), y.Exact(to)).first->second;
    const Number update = in[2]->Exact(index);
    value = op.adds ? Compute(add, y.dtype, value, update) : update;
  });
  for (const auto& [offset, value] : changed) y.Set(offset, value);
}

void Fill(const DynamicUpdateSliceOp&, const Arrays& in,
          std::vector<Array>& out) {
  Array& y = out[0] = *in[0];
  ForEachIndex(in[2]->dims, [&](const Dims& index) {
    Dims to = index;
    for (size_t i = 0; i < to.size(); ++i) to[i] += ToIndex(in[1]->data[i]);
    if (y.Contains(to)) y.Set(y.Offset(to), in[2]->Exact(index));
  });
}

// Calls `visit` with the indices of each line of x along `axis`.
template <typename Visitor>
void ForEachLine(const Array& x, int64_t axis, Visitor visit) {
  Dims others = x.dims;
  others[axis] = 1;
  ForEachIndex(others, [&](const Dims& start) {
    std::vector<Dims> line(x.dims[axis], start);
    for (int64_t i = 0; i < x.dims[axis]; ++i) line[i][axis] = i;
    visit(line);
  });
}

void Fill(const SortOp& op, const Arrays& in, std::vector<Array>& out) {
  const Array& x = *in[0];
  const auto key = [&](const Dims& index) {
    const bool is_nan = std::isnan(x[index]);
    return std::tuple(is_nan, is_nan ? 0 : x[index],
                      x.dtype == kI64 ? x.Exact(index).integer() : 0);
  };
  ForEachLine(x, op.axis, [&](const std::vector<Dims>& line) {
    std::vector<Dims> sorted = line;
    std::ranges::stable_sort(sorted, [&](const Dims& a, const Dims& b) {
      return op.descending ? key(b) < key(a) : key(a) < key(b);
    });
    for (int64_t i = 0; i < out[0].dims[op.axis]; ++i) {
      out[0].Set(out[0].Offset(line[i]), x.Exact(sorted[i]));
      out[1].Set(out[1].Offset(line[i]), sorted[i][op.axis]);
    }
  });
}

void Fill(const CumsumOp& op, const Arrays& in, std::vector<Array>& out) {
  Array& y = out[0];
  const Formula add = PointwiseOp(FindPointwiseMode("add")).FormulaFor(y.dtype);
  ForEachLine(y, op.axis, [&](const std::vector<Dims>& line) {
    Number sum = 0;
    for (const Dims& index : line) {
      sum = Compute(add, y.dtype, sum, in[0]->Exact(index));
      y.Set(y.Offset(index), sum);
    }
  });
}

// Returns whether `op` is one of `Primitives`.
template <typename... Primitives>
bool FillAmong(const Op& op, const Arrays& in, std::vector<Array>& out) {
  const auto fill = [&](const auto* primitive) {
    if (primitive != nullptr) Fill(*primitive, in, out);
    return primitive != nullptr;
  };
  return (fill(op.As<Primitives>()) || ...);
}

// Evaluates the nodes of `graph` over `values`, which holds its inputs.
absl::Status Evaluate(const Graph& graph, std::vector<Array>& values) {
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    Arrays in;
    for (const ValueId operand : node.operands) in.push_back(&values[operand]);
    std::vector<Array> out;
    for (const TensorType& type : graph.types(node.results))
      out.emplace_back(type);
    if (node.op.As<GroupSumOp>()) {
      if (std::ranges::any_of(in[1]->data, std::identity()))
        return Invalid(
            "the reference has no peers: group_sum needs a state of zeros");
      out = {*in[0], *in[1]};
    } else if (!FillAmong<ConstantOp, IotaOp, ConvertOp, PointwiseOp,
                          BroadcastOp, ReshapeOp, TransposeOp, SliceOp,
                          ConcatenateOp, PadOp, GatherOp, ScatterOp,
                          DynamicUpdateSliceOp, ReduceOp, SortOp, CumsumOp,
                          MatmulOp, GroupedMatmulOp, ConvOp, PoolOp,
                          PoolBackwardOp>(node.op, in, out)) {
      if (const auto* attention = node.op.As<AttentionOp>())
        return Invalid("the reference %s", attention->WhyNotTiled());
      if (node.op.info().needs_peers)
        return Invalid("the reference has no peers for %s", node.op.name());
      if (node.op.As<RnnOp>())
        return Invalid("the reference has no reserve: leave out reserve_bytes");
      return absl::InternalError(
          absl::StrCat("the reference lacks the primitive ", node.op.name()));
    }
    for (size_t i = 0; i < out.size(); ++i)
      values[node.results[i]] = std::move(out[i]);
    for (const ValueId operand : node.operands) {
      const ValueInfo& info = graph.value(operand);
      if (info.users.back() == id && !info.is_output) values[operand] = {};
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> EvaluateInF64(
    const Graph& graph, const std::vector<Tensor>& inputs) {
  if (inputs.size() != graph.inputs().size()) {
    return Invalid("the graph has %d inputs, got %d", graph.inputs().size(),
                   inputs.size());
  }
  ASSIGN_OR_RETURN(const Graph primitives, DecomposeAll(graph));
  std::vector<Array> values(primitives.values().size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = primitives.inputs()[i];
    if (inputs[i].type() != port.type) {
      return Invalid("input \"%s\" is %v, got %v", port.name, port.type,
                     inputs[i].type());
    }
    Array& x = values[port.value] = Array(port.type);
    const void* const data = inputs[i].view().data;
    ReadRow(x.dtype, data, 0, 1, std::ssize(x.data), x.data.data());
    ReadRow(x.dtype, data, 0, 1, std::ssize(x.integers), x.integers.data());
  }
  RETURN_IF_ERROR(Evaluate(primitives, values));
  std::vector<Tensor> outputs;
  for (const Port& port : primitives.outputs()) {
    const Array& y = values[port.value];
    if (y.dtype == kI64) {
      WriteRow(kI64, outputs.emplace_back(port.type).view().data, 0, 1,
               std::ssize(y.integers), y.integers.data());
    } else {
      outputs.emplace_back(TensorType{kF64, y.dims}, y.data);
    }
  }
  return outputs;
}

}  // namespace sednn
