#include "dnn/reference/reference.h"

#include <algorithm>
#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/array.h"
#include "dnn/reference/windows.h"
#include "support/status.h"

namespace sednn {
namespace {

using namespace reference;

constexpr double kLargestExact = 0x1p53;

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
  if (IsFloat(dtype)) return op.mode->real(x[0], x[1], x[2], op.parameters);
  int64_t n[3];
  WriteRow(kI64, n, 0, 1, 3, x);
  return static_cast<double>(op.mode->integer(n[0], n[1], n[2]));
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

int64_t ToIndex(double value) {
  return static_cast<int64_t>(std::clamp(value, -kLargestExact, kLargestExact));
}

// `index`, with its entries for the axes of `indices` replaced by their choice.
Dims Indexed(int64_t axis, const Array& indices, Dims index) {
  const auto first = index.begin() + axis;
  const auto last = first + std::ssize(indices.dims);
  const int64_t chosen = ToIndex(indices[Dims(first, last)]);
  index.insert(index.erase(first, last), chosen);
  return index;
}

double At(const GatherOp& op, const Arrays& in, const Dims& index) {
  const Dims from = Indexed(op.axis, *in[1], index);
  return in[0]->Contains(from) ? (*in[0])[from] : 0;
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

double At(const GroupedMatmulOp&, const Arrays& in, const Dims& index) {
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
  auto next = out[0].data.begin();
  ForEachIndex(out[0].dims,
               [&](const Dims& index) { *next++ = At(op, in, index); });
}

void Fill(const ScatterOp& op, const Arrays& in, std::vector<Array>& out) {
  Array& y = out[0] = *in[0];
  ForEachIndex(in[2]->dims, [&](const Dims& index) {
    const Dims to = Indexed(op.axis, *in[1], index);
    if (y.Contains(to)) y[to] = (op.adds ? y[to] : 0) + (*in[2])[index];
  });
}

void Fill(const DynamicUpdateSliceOp&, const Arrays& in,
          std::vector<Array>& out) {
  Array& y = out[0] = *in[0];
  ForEachIndex(in[2]->dims, [&](const Dims& index) {
    Dims to = index;
    for (size_t i = 0; i < to.size(); ++i) to[i] += ToIndex(in[1]->data[i]);
    if (y.Contains(to)) y[to] = (*in[2])[index];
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
    for (const TensorType& type : graph.types(node.results)) {
      out.push_back(
          {type.dtype, type.dims, std::vector<double>(type.elements())});
    }
    if (node.op.As<GroupSumOp>()) {
      if (std::ranges::any_of(in[1]->data, std::identity()))
        return Invalid(
            "the reference has no peers: group_sum needs a state of zeros");
      out = {*in[0], *in[1]};
    } else if (!FillAmong<ConstantOp, IotaOp, ConvertOp, PointwiseOp,
                          BroadcastOp, ReshapeOp, TransposeOp, SliceOp,
                          ConcatenateOp, PadOp, GatherOp, ScatterOp,
                          DynamicUpdateSliceOp, ReduceOp, MatmulOp,
                          GroupedMatmulOp, ConvOp, PoolOp, PoolBackwardOp>(
                   node.op, in, out)) {
      if (const auto* attention = node.op.As<AttentionOp>())
        return Invalid("the reference %s", attention->WhyNotTiled());
      if (node.op.As<RnnOp>())
        return Invalid("the reference has no reserve: leave out reserve_bytes");
      return absl::InternalError(
          absl::StrCat("the reference lacks the primitive ", node.op.name()));
    }
    for (size_t i = 0; i < out.size(); ++i) {
      if (!IsFloat(out[i].dtype)) {
        for (double& x : out[i].data) x = RoundTo(out[i].dtype, x);
      }
      values[node.results[i]] = std::move(out[i]);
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
    if (port.type.dtype == kI64 &&
        std::ranges::any_of(values[port.value].data, [](double x) {
          return std::abs(x) >= kLargestExact;
        })) {
      return Invalid(
          "input \"%s\" reaches 2^53, past which the reference is not exact",
          port.name);
    }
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
