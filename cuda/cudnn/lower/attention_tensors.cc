#include "cuda/cudnn/lower/attention_tensors.h"

#include <algorithm>
#include <bit>

#include "cuda/cudnn/guards/operand_guards.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu::cudnn {
namespace {

// A kernel may touch a whole tile of a ragged tensor's last rows.
constexpr int64_t kSpareTokens = 128;

// A forward reads no key past the tile that holds a sample's last.
constexpr int kLargestTile = 256;

Dims Swapped(Dims list) {
  std::swap(list[2], list[3]);
  return list;
}

Dims TokenMajor() { return {0, 2, 1, 3}; }

// The order of the same memory once the last two axes have been swapped.
Dims SwappedOrder(Dims order) {
  for (int64_t& axis : order) axis = axis < 2 ? axis : 5 - axis;
  return order;
}

}  // namespace

AttentionTensors::AttentionTensors(OperationGraph& graph)
    : g_(graph), op_(AttentionOf(graph.piece())) {
  const Node& node = graph.piece().Head();
  values_ = node.op.Named(node.operands);
  values_.merge(op_.NamedResults(node.results));
}

const TensorType& AttentionTensors::TypeOf(std::string_view name) const {
  return g_.piece().graph.type(values_.at(name));
}

TensorDesc AttentionTensors::Lengths(bool of_keys) {
  if (!lengths_.contains(of_keys)) {
    lengths_at_[of_keys] = g_.scratch_size();
    lengths_[of_keys] = g_.Table(
        kI32, {op_.sizes.batch, 1, 1, 1}, [of_keys](const AttentionTerms& in) {
          return (of_keys ? in.Keys() : in.Queries()).length;
        });
  }
  return lengths_[of_keys];
}

auto AttentionTensors::ShapeOf(std::string_view name) const -> Shape {
  const bool packed = op_.StorageOf(name) == RowStorage::kPacked;
  Shape shape = {
      TypeOf(name).dims, {}, packed ? TokenMajor() : RowMajorOrder(4)};
  Dims& dims = shape.dims;
  dims.resize(4, 1);
  const int port = AttentionPort(g_.piece(), name);
  const bool copied = NeedsCopy(name);
  if (copied && op_.StorageOf(name) == RowStorage::kPaged) {
    dims[0] = op_.sizes.batch;
    dims[2] = op_.sizes.keys;
  }
  shape.strides = port == kNone || copied ? DenseStrides(dims, shape.order)
                                          : g_.piece().port(port).strides;
  shape.strides.resize(4, 0);
  if (packed) {
    if (dims[2] == 1) shape.strides[2] = dims[1] * dims[3];
    dims[0] = op_.sizes.batch;
    dims[2] =
        AttentionOp::HasRowPerKey(name) ? op_.sizes.keys : op_.sizes.queries;
    shape.strides[0] = dims[2] * shape.strides[2];
  }
  return shape;
}

const Port* AttentionTensors::DirectPort(std::string_view name) {
  const int operand = AttentionPort(g_.piece(), name);
  const Port* const port =
      operand == kNone ? nullptr : &g_.piece().port(operand);
  if (port == nullptr || port->role == Role::kScalar ||
      g_.piece().alignments[operand] < kFullAlignment) {
    g_.Fail(Decline("needs %s in device memory, on 16 bytes", name));
  } else if (port->bytes() * 8 / BitWidth(port->type.dtype) > INT32_MAX) {
    g_.Fail(Decline("takes tensors below 2^31 elements"));
  }
  return g_.status().ok() ? port : nullptr;
}

// cuDNN's offsets count elements.
TensorDesc AttentionTensors::WithOffsets(const TensorDesc& tensor,
                                         std::string_view name) {
  if (op_.StorageOf(name) != RowStorage::kPacked) return tensor;
  const bool of_keys = AttentionOp::HasRowPerKey(name);
  const int64_t stride = ShapeOf(name).strides[2];
  const int64_t batch = op_.sizes.batch;
  if (!offsets_.contains({of_keys, stride})) {
    offsets_[{of_keys, stride}] =
        g_.Table(kI32, {batch + 1, 1, 1, 1}, [=](const AttentionTerms& in) {
          const auto [start, room, length] = of_keys ? in.Keys() : in.Queries();
          return Concatenate({start, Slice(start + room, {{batch - 1}})}, 0) *
                 static_cast<double>(stride);
        });
  }
  return tensor.Set(kTensorRaggedOffsets, offsets_[{of_keys, stride}]);
}

// cuDNN multiplies the padding in a tile by 0, which keeps a NaN, and cannot
// skip a page. Its kernels for one query read no padding, nor does any in a
// packed tensor.
bool AttentionTensors::NeedsCopy(std::string_view name) const {
  if (!g_.piece().strict_numerics || !op_.has(name)) return false;
  if (const RowStorage storage = op_.StorageOf(name);
      storage != RowStorage::kDense)
    return storage == RowStorage::kPaged;
  const bool padded = AttentionOp::HasRowPerKey(name)
                          ? op_.has("kv_lengths") || op_.has("kv_offsets")
                          : op_.has("q_lengths");
  return padded && (op_.backward || (name == "v" && op_.sizes.queries > 1));
}

int64_t AttentionTensors::PagesPerSample(std::string_view name) const {
  return CeilDiv(op_.sizes.keys, TypeOf(name).dims[2]);
}

AttentionTerm AttentionTensors::PageEntries(std::string_view name,
                                            bool marks) const {
  return [marks, table = name == "k" ? "k_pages" : "v_pages",
          end = Dims{op_.sizes.batch, PagesPerSample(name)},
          last = static_cast<double>(TypeOf(name).dims[0] - 1)](
             const AttentionTerms& in) {
    const Value entries = Convert(Slice(in[table], {.end = end}), kI64);
    const Value nearest =
        Pointwise("min", {Pointwise("max", {entries, 0.0}), last});
    return marks
               ? Select(Pointwise("cmp_eq", {entries, nearest}), nearest, -1.0)
               : nearest;
  };
}

TensorDesc AttentionTensors::CopyOfLiveRows(std::string_view name,
                                            const Port& port, bool transposed) {
  const Dims dims = ShapeOf(name).dims;
  if (Product(dims) > INT32_MAX) {
    g_.Fail(Decline("takes tensors below 2^31 elements"));
    return {};
  }
  const int per_word = kFullAlignment / ByteWidth(port.type.dtype);
  LiveRows shape = {
      .sample_stride = port.strides[0] / per_word,
      .head_stride = port.strides[1] / per_word,
      .row_stride = port.strides[2] / per_word,
      .width = static_cast<int>(dims[3] / per_word),
      .batch = static_cast<int>(dims[0]),
      .heads = static_cast<int>(dims[1]),
      .rows = static_cast<int>(dims[2]),
      .zeros_up_to = op_.backward ? static_cast<int>(dims[2]) : kLargestTile};
  const bool of_keys = AttentionOp::HasRowPerKey(name);
  Lengths(of_keys);
  int64_t pages = 0;
  if (op_.StorageOf(name) == RowStorage::kPaged) {
    shape.page_size = static_cast<int>(port.type.dims[2]);
    shape.pages_per_sample = static_cast<int>(PagesPerSample(name));
    pages = g_.ReserveTable(kI32, {dims[0], shape.pages_per_sample},
                            PageEntries(name, /*marks=*/true));
  }
  const auto arguments =
      [shape, pages, from = AttentionPort(g_.piece(), name),
       lengths = lengths_at_[of_keys], to = g_.scratch_size()](
          absl::Span<void* const> operands, void* workspace) {
        char* const scratch = static_cast<char*>(workspace);
        return KernelArgs::Of(shape, operands[from], scratch + lengths,
                              shape.page_size > 0 ? scratch + pages : nullptr,
                              scratch + to);
      };
  g_.AddGuard({CopyLiveRowsKernel(),
               {dims[0] * dims[1] * shape.BlocksPerHead(), LiveRows::kThreads},
               arguments});
  return transposed ? g_.Scratch(port.type.dtype, Swapped(dims),
                                 SwappedOrder(RowMajorOrder(4)))
                    : g_.Scratch(port.type.dtype, dims, RowMajorOrder(4));
}

TensorDesc AttentionTensors::CopyOfLiveLse() {
  const AttentionSizes& s = op_.sizes;
  return g_.Table(
      kF32, {s.batch, s.heads, s.queries, 1}, [s](const AttentionTerms& in) {
        const Value live = Pointwise(
            "cmp_lt", {Reshape(in.Position(2), {1, 1, s.queries}),
                       Reshape(in.Queries().length, {s.batch, 1, 1})});
        return Select(live, in["lse"], 0.0);
      });
}

TensorDesc AttentionTensors::LoadPages(std::string_view name,
                                       const TensorDesc& pool,
                                       bool transposed) {
  const Dims& d = TypeOf(name).dims;
  if (!std::has_single_bit<uint64_t>(d[2]))
    g_.Fail(Decline("needs a page size that is a power of two, got %d", d[2]));
  const int64_t batch = op_.sizes.batch;
  const Dims dims = {batch, d[1], op_.sizes.keys, d[3]};
  const TensorDesc rows =
      g_.Virtual(ToCudnnType(op_.dtype()), transposed ? Swapped(dims) : dims,
                 transposed ? Dims{0, 1, 3, 2} : RowMajorOrder(4));
  g_.Add(PagedOpDesc()
             .Set(kPagedOpPool, pool)
             .Set(kPagedOpTable,
                  g_.Table(kI32, {batch, 1, PagesPerSample(name), 1},
                           PageEntries(name, /*marks=*/false)))
             .Set(kPagedOpLengths, Lengths(true))
             .Set(kPagedOpY, rows));
  return rows;
}

// Without a unit stride on the head size, cuDNN's heuristics crash.
TensorDesc AttentionTensors::Rows(std::string_view name, bool transposed) {
  const TensorType& type = TypeOf(name);
  const auto [dims, strides, order] = ShapeOf(name);
  const bool packed = op_.StorageOf(name) == RowStorage::kPacked;
  if (!op_.has(name) && !IsUsed(name)) {
    const int64_t spare = packed ? kSpareTokens * dims[1] * dims[3] : 0;
    return WithOffsets(
        g_.Scratch(type.dtype, dims, order, type.elements() + spare), name);
  }
  const Port* const port = DirectPort(name);
  if (port == nullptr) return {};
  const int per_word = kFullAlignment / ByteWidth(type.dtype);
  const Dims& given = NeedsCopy(name) ? port->strides : strides;
  const bool fits =
      type.rank() == 3
          ? type.dtype == kF32 &&
                port->strides ==
                    DenseStrides(type.dims,
                                 packed ? Dims{0, 2, 1} : RowMajorOrder(3))
          : given[3] == 1 &&
                (!packed || dims[1] == 1 || strides[1] == dims[3]) &&
                std::ranges::all_of(Permute(given, {0, 1, 2}), [&](int64_t s) {
                  return s % per_word == 0;
                });
  if (!fits) {
    g_.Fail(Decline("cannot address %s, which is %v with strides %s", name,
                    type, ToString(port->strides)));
    return {};
  }
  if (NeedsCopy(name))
    return name == "lse" ? CopyOfLiveLse()
                         : CopyOfLiveRows(name, *port, transposed);
  if (op_.StorageOf(name) == RowStorage::kPaged)
    return LoadPages(name, g_.Port(port->value, dims, strides, order),
                     transposed);
  return WithOffsets(transposed ? g_.Port(port->value, Swapped(dims),
                                          Swapped(strides), SwappedOrder(order))
                                : g_.Port(port->value, dims, strides, order),
                     name);
}

TensorDesc AttentionTensors::ScratchLike(std::string_view name, DType dtype) {
  auto [dims, strides, order] = ShapeOf(name);
  dims[1] = op_.sizes.heads;
  if (op_.StorageOf(name) != RowStorage::kPacked)
    return g_.Scratch(dtype, dims, order);
  if (strides[2] != TypeOf(name).dims[1] * dims[3])
    g_.Fail(Decline("needs no gaps between the tokens of %s", name));
  // 4 bytes each, whatever the type: cuDNN may sum there in f32.
  const int64_t elements = (TypeOf(name).dims[2] + kSpareTokens) * dims[1] *
                           dims[3] * 4 / ByteWidth(dtype);
  return WithOffsets(g_.Scratch(dtype, dims, order, elements), name);
}

TensorDesc AttentionTensors::UntransposedKeys() {
  const auto [dims, strides, order] = ShapeOf("k");
  return WithOffsets(g_.Virtual(CUDNN_DATA_FLOAT, dims, order, strides), "k");
}

TensorDesc AttentionTensors::PerScore(std::string_view name) {
  const Port* const port = DirectPort(name);
  if (port == nullptr) return {};
  Dims dims = DimsAtRank(port->type.dims, 4);
  const Dims strides = BroadcastStrides(port->type.dims, port->strides, 4);
  const Dims scores = op_.sizes.scores();
  const bool whole_rows = dims[2] == scores[2];
  const bool whole_columns = dims[3] == scores[3];
  const DType dtype = port->type.dtype;
  const bool fits =
      name == "bias" ? (dtype == op_.dtype() || dtype == kF32) &&
                           (whole_rows || whole_columns)
      : name == "keep"
          ? dims == scores && (dtype == op_.dtype() || !op_.has("keep"))
          : dtype == op_.dtype();
  if (!fits || strides != RowMajorStrides(dims)) {
    g_.Fail(Decline("does not take a %s of %v with strides %s", name,
                    port->type, ToString(port->strides)));
  }
  // The backward is wrong for an axis of 1 here, and right for a stride of 0.
  if (op_.backward && name == "bias") dims[2] = scores[2];
  return g_.Port(port->value, dims, strides, RowMajorOrder(4));
}

TensorDesc AttentionTensors::Small(std::string_view name) {
  if (small_.contains(name)) return small_[name];
  const Dims dims = {1, name == "sink" ? op_.sizes.heads : 1, 1, 1};
  const int operand = AttentionPort(g_.piece(), name);
  const Port* const port =
      operand == kNone ? nullptr : &g_.piece().port(operand);
  const bool direct = port != nullptr && port->role != Role::kScalar &&
                      port->type.dtype == kF32 &&
                      port->strides == RowMajorStrides(port->type.dims) &&
                      g_.piece().alignments[operand] == kFullAlignment;
  return small_[name] =
             direct ? g_.Port(port->value, dims, RowMajorStrides(dims),
                              RowMajorOrder(4))
                    : g_.Table(kF32, dims, [name](const AttentionTerms& in) {
                        return in.Number(name);
                      });
}

TensorDesc AttentionTensors::SmallResult(std::string_view name) {
  const Dims dims = {1, TypeOf(name).elements(), 1, 1};
  if (!IsUsed(name)) return g_.Scratch(kF32, dims, RowMajorOrder(4));
  const Port* const port = DirectPort(name);
  if (port == nullptr) return {};
  if (port->type.dtype != kF32) g_.Fail(Decline("needs %s in f32", name));
  return g_.Port(port->value, dims, RowMajorStrides(dims), RowMajorOrder(4));
}

TensorDesc AttentionTensors::Scale() {
  const int operand = AttentionPort(g_.piece(), "scale");
  const bool by_value =
      operand == kNone || (g_.piece().port(operand).role == Role::kScalar &&
                           TypeOf("scale").dtype == kF32);
  return by_value ? g_.Parameter(values_.at("scale")) : Small("scale");
}

}  // namespace sednn::gpu::cudnn
