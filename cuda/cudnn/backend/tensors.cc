#include "cuda/cudnn/backend/tensors.h"

#include <algorithm>

#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu::cudnn {
namespace {

bool IsWideFloat(DType dtype) { return IsFloat(dtype) && !IsMinifloat(dtype); }

// Contiguous along its innermost axis, and repeated along none.
bool IsMatrix(const Dims& dims, const Dims& strides, const Dims& order) {
  return std::ranges::all_of(order, [&](int64_t axis) {
    return dims[axis] == 1 ||
           (axis == order.back() ? strides[axis] == 1 : strides[axis] > 0);
  });
}

std::optional<Norm> NormOf(const Op& op) {
  if (const auto* forward = op.As<NormOp>()) return forward->norm;
  if (const auto* backward = op.As<NormBackwardOp>()) return backward->norm;
  return std::nullopt;
}

}  // namespace

Tensors::Tensors(OperationGraph& graph)
    : graph_(graph), source_(graph.piece().graph) {
  const Node& head = graph.piece().Head();
  const std::optional<Norm> norm = NormOf(head.op);
  head_rank_ = type(head.operands[0]).rank();
  is_matrix_ = head.op.As<MatmulOp>() || head.op.As<GroupedMatmulOp>();
  if (is_matrix_ || norm == Norm::kAdaptiveLayer) {
    order_ = RowMajorOrder(3);
    merges_batch_ = CanMergeBatch(head);
  } else if (norm == Norm::kLayer || norm == Norm::kRms) {
    order_ = RowMajorOrder(4);
  } else {
    order_ = ChannelsLastOrder(head.op.As<ConvOp>() ? head_rank_
                                                    : std::max(head_rank_, 4));
  }
}

bool Tensors::CanMergeBatch(const Node& head) const {
  if (head.op.As<MatmulOp>() == nullptr) return false;
  const Dims& b = type(head.operands[1]).dims;
  const auto folds = [](const sednn::Port& port) {
    const Dims& dims = port.type.dims;
    return dims.empty() ||
           ReshapeStrides(dims, port.strides,
                          {Product(dims) / dims.back(), dims.back()});
  };
  return Product(b) == b.back() * b.end()[-2] &&
         std::ranges::all_of(source_.ports(), folds) &&
         std::ranges::count(graph_.piece().OpNames(), "block_dequantize") == 0;
}

Dims Tensors::Framed(Dims dims) const {
  dims.insert(
      dims.begin(),
      std::max<int64_t>((is_matrix_ ? 2 : head_rank_) - std::ssize(dims), 0),
      1);
  if (!is_matrix_) {
    dims.resize(std::max(dims.size(), order_.size()), 1);
    return dims;
  }
  const int64_t lines = Product(dims) / dims.back();
  const int64_t rows = merges_batch_ ? lines : dims.end()[-2];
  return {lines / rows, rows, dims.back()};
}

Dims Tensors::PerChannel(int64_t channels) const {
  Dims dims(rank(), 1);
  dims[channel_axis()] = channels;
  return dims;
}

const Node* Tensors::SoleUser(ValueId id) const {
  const ValueInfo& value = source_.value(id);
  return value.is_output || value.users.size() != 1
             ? nullptr
             : &source_.nodes()[value.users[0]];
}

ValueId Tensors::SinkOf(ValueId id) const {
  const Node* user = SoleUser(id);
  return user != nullptr && user->op.As<ConvertOp>() ? SinkOf(user->results[0])
                                                     : id;
}

ValueId Tensors::SourceOf(ValueId id) const {
  const Node* node = source_.producer(id);
  return !made_.contains(id) && node != nullptr && node->op.As<ConvertOp>()
             ? SourceOf(node->operands[0])
             : id;
}

bool Tensors::IsInner(ValueId id) const { return made_.contains(SourceOf(id)); }

TensorDesc Tensors::Port(ValueId id, const Dims& dims, bool dense) {
  const auto known = ports_.find({id, dims});
  if (taken_by_node_.insert(id).second && known != ports_.end())
    return known->second;
  const sednn::Port& port = graph_.piece().port(graph_.piece().OperandOf(id));
  const Dims strides = ReshapeStrides(port.type.dims, port.strides, dims)
                           .value_or(Dims(dims.size()));
  const Dims order = dense ? order_ : OrderBehind(id);
  const bool fits = dims.size() == order.size() &&
                    (dense ? strides == DenseStrides(dims, order)
                           : IsMatrix(dims, strides, order));
  if (!fits) {
    graph_.Fail(Decline("needs %v %s", port.type,
                        !dense ? "row- or column-major"
                        : order == RowMajorOrder(rank())
                            ? "dense and row-major"
                            : "dense and channels-last"));
    return {};
  }
  TensorDesc tensor = graph_.Port(id, dims, strides, order);
  ports_.try_emplace({id, dims}, tensor);
  return tensor;
}

// In a product, the order of the port that a value comes from.
Dims Tensors::OrderBehind(ValueId id) const {
  while (const Node* node = source_.producer(id)) {
    if (node->op.As<MatmulOp>() || node->operands.empty()) return order_;
    id = node->operands[0];
  }
  const sednn::Port& port = graph_.piece().port(graph_.piece().OperandOf(id));
  const bool column_major = is_matrix_ && port.type.rank() >= 2 &&
                            port.strides.end()[-2] == 1 &&
                            port.type.dims.back() > 1;
  return column_major ? Dims{0, 2, 1} : order_;
}

TensorDesc Tensors::In(ValueId id, const Dims& dims) {
  id = SourceOf(id);
  if (made_.contains(id)) return made_.at(id);
  const int operand = graph_.piece().OperandOf(id);
  if (operand != kNone && graph_.piece().port(operand).role != Role::kScalar) {
    return Port(id, dims.empty() ? Framed(type(id).dims) : dims,
                /*dense=*/true);
  }
  if (!dims.empty() || type(id).elements() != 1) {
    graph_.Fail(Decline("needs %v in device memory", type(id)));
  }
  return graph_.Parameter(id, rank());
}

TensorDesc Tensors::Matrix(ValueId id) {
  if (made_.contains(id) || graph_.piece().OperandOf(id) == kNone)
    return In(id);
  return Port(id, Framed(type(id).dims), /*dense=*/false);
}

TensorDesc Tensors::Temporary(ValueId like) {
  return graph_.Virtual(CUDNN_DATA_FLOAT, Framed(type(like).dims), order_);
}

TensorDesc Tensors::Out(ValueId id, Dims dims) {
  if (dims.empty()) dims = Framed(type(id).dims);
  const ValueId sink = SinkOf(id);
  const Node* user = SoleUser(sink);
  TensorDesc tensor;
  if (source_.value(sink).is_output) {
    tensor = Port(sink, dims, /*dense=*/true);
  } else if (!source_.IsUsed(sink)) {
    tensor = graph_.Scratch(type(sink).dtype, dims, order_);
  } else if (user != nullptr &&
             (user->op.As<MatmulOp>() || user->op.As<NormBackwardOp>())) {
    tensor =
        graph_.Virtual(ToCudnnType(type(sink).dtype), dims, OrderBehind(id));
  } else {
    tensor = graph_.Virtual(
        type(id).dtype == kI32 ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT, dims,
        order_);
  }
  return made_[id] = made_[sink] = tensor;
}

void Tensors::Convert(const Node& node) {
  const ValueId x = node.operands[0];
  const ValueId y = node.results[0];
  const bool stored = source_.value(y).is_output;
  // A product alone does not convert its operands.
  const Node* user = SoleUser(y);
  const bool feeds_product =
      user != nullptr && user->op.As<MatmulOp>() != nullptr;
  const DType from = type(x).dtype;
  const DType to = type(y).dtype;
  // It accepts others, such as to i4, and gets them wrong.
  const bool known =
      from == kBool ? stored && to == kB1
      : IsInner(x)
          ? IsWideFloat(to) ||
                (stored && (to == kI8 || to == kF8E4M3 || to == kF8E5M2))
      : feeds_product ? from == kI8 && BitWidth(to) == 16
                      : IsWideFloat(from) && to == kF32;
  if (!known) {
    return graph_.Fail(Decline("does not convert %v to %v here", from, to));
  }
  if (!made_.contains(y) && (stored || feeds_product)) {
    const TensorDesc in = stored ? In(x) : Matrix(x);
    graph_.Pointwise(CUDNN_POINTWISE_IDENTITY, {in}, Out(y));
  }
}

}  // namespace sednn::gpu::cudnn
