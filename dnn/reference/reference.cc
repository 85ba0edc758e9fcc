#include "dnn/reference/reference.h"

#include <algorithm>
#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// Steps `index` to the next in row-major order; false after the last.
bool Advance(Dims& index, const Dims& dims) {
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
    if (++index[axis] < dims[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

template <typename Visitor>
void ForEachIndex(const Dims& dims, Visitor visit) {
  if (Product(dims) == 0) return;
  Dims index(dims.size());
  do {
    visit(index);
  } while (Advance(index, dims));
}

struct Array {
  // Broadcasts: extra leading entries, and those of size-1 axes, are ignored.
  int64_t Offset(const Dims& index) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const int64_t i = index[index.size() - dims.size() + axis];
      offset = offset * dims[axis] + (dims[axis] == 1 ? 0 : i);
    }
    return offset;
  }
  double operator[](const Dims& index) const { return data[Offset(index)]; }

  bool Contains(const Dims& index) const {
    return std::ranges::equal(index, dims, [](int64_t i, int64_t size) {
      return i >= 0 && i < size;
    });
  }

  DType dtype = kF64;
  Dims dims;
  std::vector<double> data;
};

using Arrays = std::vector<const Array*>;

// Each overload gives one element of the op's result.

double At(const ConstantOp& op, const Arrays&, const Dims&) { return op.value; }

double At(const IotaOp& op, const Arrays&, const Dims& index) {
  return RoundTo(op.type, static_cast<double>(index[op.axis]));
}

double At(const ConvertOp& op, const Arrays& in, const Dims& index) {
  return RoundTo(op.to, (*in[0])[index]);
}

double At(const PointwiseOp& op, const Arrays& in, const Dims& index) {
  double x[3] = {};
  for (size_t i = 0; i < in.size(); ++i) x[i] = (*in[i])[index];
  const DType dtype = in.back()->dtype;
  if (IsFloat(dtype)) return op.mode->real(x[0], x[1], x[2]);
  int64_t n[3];
  WriteRow(kI64, n, 0, 1, 3, x);
  const auto result = static_cast<double>(op.mode->integer(n[0], n[1], n[2]));
  return RoundTo(dtype, result);
}

double At(const BroadcastOp&, const Arrays& in, const Dims& index) {
  return (*in[0])[index];
}

double At(const ReshapeOp& op, const Arrays& in, const Dims& index) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) {
    offset = offset * op.dims[i] + index[i];
  }
  return in[0]->data[offset];
}

double At(const TransposeOp& op, const Arrays& in, const Dims& index) {
  Dims source(index.size());
  for (size_t i = 0; i < index.size(); ++i) source[op.order[i]] = index[i];
  return (*in[0])[source];
}

double At(const SliceOp& op, const Arrays& in, Dims index) {
  for (size_t i = 0; i < index.size(); ++i) {
    index[i] = op.start[i] + index[i] * op.step[i];
  }
  return (*in[0])[index];
}

double At(const ConcatenateOp& op, const Arrays& in, Dims index) {
  size_t part = 0;
  while (!in[part]->Contains(index)) {
    index[op.axis] -= in[part++]->dims[op.axis];
  }
  return (*in[part])[index];
}

double At(const PadOp& op, const Arrays& in, Dims index) {
  for (size_t i = 0; i < index.size(); ++i) index[i] -= op.before[i];
  return in[0]->Contains(index) ? (*in[0])[index] : op.value;
}

double At(const GatherOp& op, const Arrays& in, Dims index) {
  const auto first = index.begin() + op.axis;
  const auto last = first + std::ssize(in[1]->dims);
  const double chosen = (*in[1])[Dims(first, last)];
  if (chosen < 0 || chosen >= static_cast<double>(in[0]->dims[op.axis])) {
    return 0;
  }
  index.insert(index.erase(first, last), static_cast<int64_t>(chosen));
  return (*in[0])[index];
}

double At(const ReduceOp& op, const Arrays& in, Dims index) {
  Dims sizes;
  for (const int64_t axis : op.axes) {
    sizes.push_back(in[0]->dims[axis]);
    if (!op.keep_dims) index.insert(index.begin() + axis, 0);
  }
  double total = op.mode->identity;
  ForEachIndex(sizes, [&](const Dims& inner) {
    for (size_t i = 0; i < inner.size(); ++i) index[op.axes[i]] = inner[i];
    total = op.mode->combine(total, op.mode->map((*in[0])[index]));
  });
  return op.mode->finish(total, static_cast<double>(Product(sizes)));
}

double At(const MatmulOp&, const Arrays& in, const Dims& index) {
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

double At(const ConvOp& op, const Arrays& in, const Dims& index) {
  const Array& x = *in[0];
  const Array& w = *in[1];
  const int64_t channels = w.dims[1];
  const int64_t group = index[1] / (w.dims[0] / op.groups);
  const int64_t pixels = Product(Spatial(x.dims));
  const int64_t taps = Product(Spatial(w.dims));
  Dims source = index;
  source[1] = group * channels;
  double sum = 0;
  int64_t w_start = index[1] * channels * taps;
  ForEachIndex(Spatial(w.dims), [&](const Dims& tap) {
    for (size_t i = 0; i < tap.size(); ++i) {
      source[i + 2] =
          index[i + 2] * op.stride[i] - op.padding[i] + tap[i] * op.dilation[i];
    }
    if (x.Contains(source)) {
      const int64_t x_start = x.Offset(source);
      for (int64_t c = 0; c < channels; ++c) {
        sum += x.data[x_start + c * pixels] * w.data[w_start + c * taps];
      }
    }
    ++w_start;
  });
  return sum;
}

double At(const PoolOp& op, const Arrays& in, const Dims& index) {
  double sum = 0;
  double count = 0;
  double max = -INFINITY;
  Dims source = index;
  ForEachIndex(op.window, [&](const Dims& tap) {
    for (size_t i = 0; i < tap.size(); ++i) {
      source[i + 2] = index[i + 2] * op.stride[i] - op.padding[i] + tap[i];
    }
    if (!in[0]->Contains(source)) return;
    const double x = (*in[0])[source];
    sum += x;
    ++count;
    if (x > max || std::isnan(x)) max = x;
  });
  return op.average ? sum / count : max;
}

// Fills `result` if `op` is one of `Primitives`.
template <typename... Primitives>
bool Fill(const Op& op, const Arrays& in, Array& result) {
  const auto fill = [&](const auto* primitive) {
    if (primitive == nullptr) return false;
    ForEachIndex(result.dims, [&](const Dims& index) {
      result.data.push_back(At(*primitive, in, index));
    });
    return true;
  };
  return (fill(op.As<Primitives>()) || ...);
}

// Evaluates the nodes of `graph` over `values`, which holds its inputs.
absl::Status Evaluate(const Graph& graph, std::vector<Array>& values) {
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const Node& node = graph.nodes()[id];
    Arrays in;
    for (const ValueId operand : node.operands) in.push_back(&values[operand]);
    const TensorType& type = graph.type(node.results[0]);
    Array& result = values[node.results[0]] = {type.dtype, type.dims};
    if (!Fill<ConstantOp, IotaOp, ConvertOp, PointwiseOp, BroadcastOp,
              ReshapeOp, TransposeOp, SliceOp, ConcatenateOp, PadOp, GatherOp,
              ReduceOp, MatmulOp, ConvOp, PoolOp>(node.op, in, result)) {
      return absl::InternalError(
          absl::StrCat("the reference lacks the primitive ", node.op.name()));
    }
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
    values[port.value] = {port.type.dtype, port.type.dims,
                          inputs[i].ToDoubles()};
  }
  RETURN_IF_ERROR(Evaluate(primitives, values));
  std::vector<Tensor> outputs;
  for (const Port& port : primitives.outputs()) {
    outputs.emplace_back(TensorType{kF64, port.type.dims},
                         values[port.value].data);
  }
  return outputs;
}

}  // namespace sednn
