// Attention as fixed templates. cuDNN runs the pattern that it recognizes, not
// the graph as written, so no operation may be merged, dropped or reordered,
// and no operands swapped.
#include <cmath>

#include "cuda/cudnn/lower/attention_tensors.h"
#include "cuda/cudnn/lower/lowering.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr auto kFloat = CUDNN_DATA_FLOAT;
constexpr auto kInt = CUDNN_DATA_INT32;
constexpr auto kFlag = CUDNN_DATA_BOOLEAN;

absl::Status CheckFp8(const AttentionOp& op, const AttentionTensors& t) {
  if (op.has("bias") || op.has("sink") || op.has("keep") || op.alibi ||
      op.score_mod || op.bottom_right || op.is_paged()) {
    return Decline("takes FP8 only with lengths, offsets and a top-left band");
  }
  const bool one_type =
      op.type == op.dtype() &&
      (!op.backward || (op.operand_types.at("do").dtype == op.dtype() &&
                        op.operand_types.at("o").dtype == op.dtype()));
  if (!one_type) return Decline("needs one FP8 type throughout");
  if (op.backward && (t.has_lengths() || op.window || op.lookahead))
    return Decline("takes no FP8 backward with lengths or a window");
  return absl::OkStatus();
}

absl::Status CheckBackward(const AttentionOp& op, Form form) {
  const AttentionSizes& s = op.sizes;
  if (op.dtype() == kF32) return Decline("has no f32 backward");
  if (op.is_paged()) return Decline("has no paged backward");
  if (op.has("keep")) return Decline("has no backward from the caller's mask");
  if (s.head_size > 256 || (s.head_size != s.value_size &&
                            (s.head_size != 192 || s.value_size != 128))) {
    return Decline(
        "needs equal head sizes up to 256, or 192 and 128, for a backward");
  }
  if (op.is_packed() && (op.has("q_offsets") != op.has("kv_offsets") ||
                         s.head_size % 16 != 0 || form.ordered)) {
    return Decline(
        "takes a packed backward only with both offsets, a head size that is a "
        "multiple of 16, and in no fixed order");
  }
  return absl::OkStatus();
}

absl::Status Check(const AttentionOp& op, const AttentionTensors& t,
                   Form form) {
  const AttentionSizes& s = op.sizes;
  const int multiple = op.is_fp8() ? 16 : 8;
  for (const int64_t size : {s.head_size, s.value_size}) {
    if (size % multiple != 0)
      return Decline("needs a head size that is a multiple of %d, got %d",
                     multiple, size);
  }
  if (op.dtype() == kF64) return Decline("has no f64 attention");
  if (op.has_masks()) return Decline("takes a mask only as a bias");
  if (op.aux_gradients) return Decline("gives no gradient for aux operands");
  if (op.score_mod && !SoftCapOf(*op.score_mod))
    return Decline("takes no score_mod but soft-capping");
  if (op.score_slope) return Decline("takes no score_slope");
  if (op.has("state") && op.generator != "cudnn")
    return Decline("draws dropout only with generator=cudnn");
  if (op.window && s.queries + s.keys > 1 << 24)
    return Decline("counts a window in f32, which these lengths exceed");
  if (op.has("sink") && s.queries == 1 && !op.backward)
    return Decline("takes no sink for a single query");
  if (op.dtype() == kF32 &&
      (op.is_paged() || op.is_packed() || op.has("state") || op.has("keep") ||
       op.has("sink"))) {
    return Decline("takes f32 only without pages, offsets, dropout and sinks");
  }
  if ((t.IsUsed("max") || t.IsUsed("sum")) &&
      (t.IsUsed("lse") || t.has_lengths() || op.has("sink") || op.is_fp8())) {
    return Decline(
        "gives max and sum only without lse, lengths, sinks and FP8");
  }
  if (op.is_fp8()) RETURN_IF_ERROR(CheckFp8(op, t));
  return op.backward ? CheckBackward(op, form) : absl::OkStatus();
}

class Template {
 public:
  Template(OperationGraph& graph, AttentionTensors& tensors)
      : g_(graph),
        t_(tensors),
        op_(AttentionOf(graph.piece())),
        s_(op_.sizes),
        io_(ToCudnnType(op_.dtype())) {}

  void Forward() {
    const TensorDesc q = t_.Rows("q");
    const TensorDesc kt = t_.Rows("k", /*transposed=*/true);
    const TensorDesc v = t_.Rows("v");
    const bool drops = op_.has("state") || op_.has("keep");
    TensorDesc p =
        Softmax(Band(Modify(Product(q, kt, Scores(), kOfScores), t_.Scale())),
                drops || op_.is_fp8() ? kFloat : io_);
    if (op_.has("state"))
      p = Mul(Mul(p, DrawMask()), DropoutScale(), op_.is_fp8() ? kFloat : io_);
    if (op_.has("keep"))
      p = Mul(Mul(p, DropoutScale()), t_.PerScore("keep"), io_);
    if (!op_.is_fp8()) {
      Product(p, v, t_.Rows("o"), kOverKeys);
      return;
    }
    if (t_.IsUsed("amax_s"))
      g_.Reduce(CUDNN_REDUCE_TENSOR_AMAX, p, t_.SmallResult("amax_s"));
    const Dims dims = {s_.batch, s_.heads, s_.queries, s_.value_size};
    Quantize(
        Product(Mul(p, t_.Small("scale_s"), io_), v, Virtual(dims), kOverKeys),
        dims, "descale_s", "descale_v", "scale_o", "o", "amax_o");
  }

  void Backward() {
    const TensorDesc d_o = t_.Rows("do");
    const TensorDesc q = t_.Rows("q");
    const TensorDesc kt = t_.Rows("k", /*transposed=*/true);
    const TensorDesc lse = t_.Rows("lse");
    const TensorDesc scale = t_.Scale();
    const bool drops = op_.has("state");
    const TensorDesc row_sum = RowSum(d_o);
    const TensorDesc delta =
        g_.Pointwise(CUDNN_POINTWISE_MUL,
                     {row_sum, g_.Literal(static_cast<float>(1 - op_.dropout))},
                     t_.ScratchLike("lse", kF32));

    const TensorDesc s = Modify(Product(q, kt, Scores(), kOfScores), scale);
    const TensorDesc p =
        Map(CUDNN_POINTWISE_EXP, {Band(Map(CUDNN_POINTWISE_SUB, {s, lse}))});
    TensorDesc dp =
        Product(d_o, t_.Rows("v", /*transposed=*/true), Scores(), kOfScores);
    TensorDesc kept = p;
    if (drops) {
      const TensorDesc mask = DrawMask();
      kept = Mul(Mul(p, mask), DropoutScale());
      dp = Mul(dp, mask);
    }
    KeyGradient("dv", kept, d_o, s_.v_heads, s_.value_size);

    TensorDesc ds = Mul(Map(CUDNN_POINTWISE_SUB, {dp, delta}), p);
    if (drops) ds = Mul(ds, DropoutScale());
    if (t_.IsUsed("dbias"))
      g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, ds, t_.PerScore("dbias"));
    if (const auto capped = cap_) {
      ds = Map(CUDNN_POINTWISE_DIV, {Map(CUDNN_POINTWISE_TANH_BWD,
                                         {Mul(ds, capped->cap), capped->ratio}),
                                     capped->cap});
    }
    ds = Mul(ds, scale);
    KeyGradient("dk", ds, q, s_.k_heads, s_.head_size);
    const TensorDesc k = Reshape(kt, t_.UntransposedKeys());
    if (g_.form().ordered) {
      Product(ds, k, t_.Rows("dq"), kOverKeys);
    } else {
      g_.Pointwise(CUDNN_POINTWISE_IDENTITY,
                   {Product(ds, k, t_.ScratchLike("dq", kF32), kOverKeys)},
                   t_.Rows("dq"));
    }
    if (!t_.IsUsed("dsink")) return;
    // The kernel gives the true gradient, which is the negative of this.
    const TensorDesc share =
        OfRows(CUDNN_POINTWISE_EXP,
               {OfRows(CUDNN_POINTWISE_SUB, {t_.Small("sink"), lse})});
    g_.Reduce(CUDNN_REDUCE_TENSOR_ADD,
              OfRows(CUDNN_POINTWISE_MUL, {share, row_sum}),
              t_.SmallResult("dsink"));
  }

  void Fp8Backward() {
    const TensorDesc d_o = t_.Rows("do");
    const TensorDesc q = t_.Rows("q");
    const TensorDesc kt = t_.Rows("k", /*transposed=*/true);
    const TensorDesc scale = t_.Scale();
    const TensorDesc delta = OfRows(
        CUDNN_POINTWISE_MUL,
        {OfRows(CUDNN_POINTWISE_MUL, {RowSum(d_o), t_.Small("descale_do")}),
         t_.Small("descale_o")});
    const TensorDesc s =
        Band(Modify(Product(q, kt, Scores(), kOfScores), scale));
    const TensorDesc p = Map(CUDNN_POINTWISE_EXP,
                             {Map(CUDNN_POINTWISE_SUB, {s, t_.Rows("lse")})});
    const auto over_queries = [&](const TensorDesc& weights,
                                  const TensorDesc& rows, const Dims& dims) {
      const TensorDesc sum =
          Product(Transposed(weights), rows,
                  Virtual({dims[0], s_.heads, dims[2], dims[3]}), kOverQueries);
      return dims[1] == s_.heads
                 ? sum
                 : g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, sum, Virtual(dims));
    };
    const Dims& v_dims = op_.operand_types.at("v").dims;
    Quantize(over_queries(Mul(p, t_.Small("scale_s"), io_), d_o, v_dims),
             v_dims, "descale_s", "descale_do", "scale_dv", "dv", "amax_dv");

    const TensorDesc dp =
        Mul(Mul(Product(d_o, t_.Rows("v", /*transposed=*/true), Scores(),
                        kOfScores),
                t_.Small("descale_do")),
            t_.Small("descale_v"));
    const TensorDesc ds =
        Mul(Mul(Map(CUDNN_POINTWISE_SUB, {dp, delta}), p), scale);
    g_.Reduce(CUDNN_REDUCE_TENSOR_AMAX, ds, t_.SmallResult("amax_dp"));
    const TensorDesc rounded = Mul(ds, t_.Small("scale_dp"), io_);
    const Dims& k_dims = op_.operand_types.at("k").dims;
    const Dims& q_dims = op_.operand_types.at("q").dims;
    Quantize(over_queries(rounded, q, k_dims), k_dims, "descale_dp",
             "descale_q", "scale_dk", "dk", "amax_dk");
    Quantize(Product(rounded, Reshape(kt, t_.UntransposedKeys()),
                     Virtual(q_dims), kOverKeys),
             q_dims, "descale_dp", "descale_k", "scale_dq", "dq", "amax_dq");
  }

 private:
  // Which lengths bound a product.
  enum Shape : uint8_t { kOfScores, kOverKeys, kOverQueries };

  TensorDesc Virtual(const Dims& dims, cudnnDataType_t type = kFloat) {
    return g_.Virtual(type, dims, RowMajorOrder(4));
  }
  TensorDesc Scores(cudnnDataType_t type = kFloat) {
    return Virtual(s_.scores(), type);
  }
  TensorDesc RowValues() {
    return Virtual({s_.batch, s_.heads, s_.queries, 1});
  }

  // These give a value per score.
  TensorDesc Map(cudnnPointwiseMode_t mode, const std::vector<TensorDesc>& in,
                 cudnnDataType_t type = kFloat) {
    return g_.Pointwise(mode, in, Scores(type),
                        type == kInt || type == kFlag ? type : kFloat);
  }
  TensorDesc Mul(const TensorDesc& a, const TensorDesc& b,
                 cudnnDataType_t type = kFloat) {
    return Map(CUDNN_POINTWISE_MUL, {a, b}, type);
  }
  TensorDesc Index(const TensorDesc& s, int axis, cudnnDataType_t compute) {
    return g_.Pointwise(CUDNN_POINTWISE_GEN_INDEX, {s}, Scores(kInt), compute,
                        axis);
  }
  TensorDesc Hide(const TensorDesc& s, const TensorDesc& visible) {
    return Map(CUDNN_POINTWISE_BINARY_SELECT,
               {s, g_.Literal(-INFINITY), visible});
  }

  TensorDesc OfRows(cudnnPointwiseMode_t mode,
                    const std::vector<TensorDesc>& in) {
    return g_.Pointwise(mode, in, RowValues());
  }
  TensorDesc Reshape(const TensorDesc& x, const TensorDesc& y) {
    g_.Add(ReshapeOpDesc().Set(kReshapeOpX, x).Set(kReshapeOpY, y));
    return y;
  }
  TensorDesc Transposed(const TensorDesc& scores) {
    return Reshape(scores,
                   g_.Virtual(io_, {s_.batch, s_.heads, s_.keys, s_.queries},
                              {0, 1, 3, 2}));
  }

  // Lengths must be given both here and as a mask.
  TensorDesc Product(const TensorDesc& a, const TensorDesc& b,
                     const TensorDesc& c, Shape shape) {
    const MatmulOpDesc operation;
    if (t_.has_lengths()) {
      operation.Set(kMatmulOpRows, t_.Lengths(shape == kOverQueries))
          .Set(shape == kOfScores ? kMatmulOpColumns : kMatmulOpDepth,
               t_.Lengths(shape != kOverQueries));
    }
    return g_.Matmul(a, b, c, kFloat, operation);
  }

  // All that happens to the products before the band.
  TensorDesc Modify(TensorDesc s, const TensorDesc& scale) {
    s = Mul(s, scale);
    if (op_.is_fp8())
      s = Mul(Mul(s, t_.Small("descale_q")), t_.Small("descale_k"));
    if (const auto cap =
            op_.score_mod ? SoftCapOf(*op_.score_mod) : std::nullopt) {
      const TensorDesc number = g_.Literal(static_cast<float>(*cap));
      cap_ = {number, Map(CUDNN_POINTWISE_DIV, {s, number})};
      s = Mul(Map(CUDNN_POINTWISE_TANH_FWD, {cap_->ratio}), number);
    }
    if (op_.has("bias")) s = Map(CUDNN_POINTWISE_ADD, {s, t_.PerScore("bias")});
    if (op_.alibi) {
      const TensorDesc distance = Map(
          CUDNN_POINTWISE_SUB, {Index(s, 3, kInt), Index(s, 2, kInt)}, kInt);
      s = Map(CUDNN_POINTWISE_ADD,
              {s, Mul(distance, g_.Table(kF32, {1, s_.heads, 1, 1},
                                         &AttentionTerms::AlibiSlopes))});
    }
    if (!t_.has_lengths()) return s;
    const TensorDesc has_query = Map(
        CUDNN_POINTWISE_CMP_LT, {Index(s, 2, kInt), t_.Lengths(false)}, kFlag);
    const TensorDesc has_key = Map(
        CUDNN_POINTWISE_CMP_LT, {Index(s, 3, kInt), t_.Lengths(true)}, kFlag);
    return Hide(s,
                Map(CUDNN_POINTWISE_LOGICAL_AND, {has_query, has_key}, kFlag));
  }

  // Each mask takes its own indices, from the tensor that it hides.
  TensorDesc Band(TensorDesc s) {
    const auto add = [&](const TensorDesc& a, const TensorDesc& b) {
      return Map(CUDNN_POINTWISE_ADD, {a, b}, kInt);
    };
    const auto sub = [&](const TensorDesc& a, const TensorDesc& b) {
      return Map(CUDNN_POINTWISE_SUB, {a, b}, kInt);
    };
    const auto length = [&](bool of_keys) {
      return t_.has_lengths() ? t_.Lengths(of_keys)
                              : g_.Count(of_keys ? s_.keys : s_.queries, kInt);
    };
    const int64_t reach = s_.queries + s_.keys;
    if (const auto right = op_.right_bound()) {
      TensorDesc row = Index(s, 2, kFloat);
      if (op_.bottom_right) row = sub(add(row, length(true)), length(false));
      if (*right > 0) row = add(row, g_.Count(std::min(*right, reach), kInt));
      s = Hide(s,
               Map(CUDNN_POINTWISE_CMP_GE, {row, Index(s, 3, kFloat)}, kFlag));
    }
    if (!op_.window) return s;
    const int64_t window = std::min(*op_.window, reach);
    TensorDesc column = Index(s, 3, kFloat);
    if (op_.bottom_right && t_.has_lengths()) {
      column = add(sub(add(column, g_.Count(window, kInt)), length(true)),
                   length(false));
    } else {
      const int64_t shift = op_.bottom_right ? s_.keys - s_.queries : 0;
      column = Map(CUDNN_POINTWISE_ADD,
                   {column, g_.Literal(static_cast<float>(window - shift))});
    }
    return Hide(
        s, Map(CUDNN_POINTWISE_CMP_GT, {column, Index(s, 2, kFloat)}, kFlag));
  }

  TensorDesc Softmax(const TensorDesc& s, cudnnDataType_t type) {
    const bool gives_parts = t_.IsUsed("max") || t_.IsUsed("sum");
    TensorDesc max = g_.Reduce(CUDNN_REDUCE_TENSOR_MAX, s,
                               gives_parts ? t_.Rows("max") : RowValues());
    if (op_.has("sink"))
      max = OfRows(CUDNN_POINTWISE_MAX, {max, t_.Small("sink")});
    const TensorDesc powers =
        Map(CUDNN_POINTWISE_EXP, {Map(CUDNN_POINTWISE_SUB, {s, max})});
    TensorDesc sum = g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, powers,
                               gives_parts ? t_.Rows("sum") : RowValues());
    if (op_.has("sink")) {
      sum = OfRows(
          CUDNN_POINTWISE_ADD,
          {sum,
           OfRows(CUDNN_POINTWISE_EXP,
                  {OfRows(CUDNN_POINTWISE_SUB, {t_.Small("sink"), max})})});
    }
    if (!gives_parts) {
      g_.Pointwise(CUDNN_POINTWISE_ADD,
                   {max, OfRows(CUDNN_POINTWISE_LOG, {sum})},
                   t_.IsUsed("lse") ? t_.Rows("lse") : RowValues());
    }
    return Map(CUDNN_POINTWISE_DIV, {powers, sum}, type);
  }

  // Nearby offsets give cuDNN the same mask, shifted. So its seed is a hash of
  // the whole state, and its offset is 0.
  TensorDesc DrawMask() {
    const Dims one(4, 1);
    const TensorDesc mask = t_.IsUsed("keep") ? t_.PerScore("keep") : Scores();
    g_.Add(RngOpDesc()
               .Set(kRngOpSettings,
                    RngDesc()
                        .Set(kRngDistribution, CUDNN_RNG_DISTRIBUTION_BERNOULLI)
                        .Set(kRngProbability, 1 - op_.dropout))
               .Set(kRngOpSeed, g_.Table(kI64, one,
                                         [](const AttentionTerms& in) {
                                           return in.RandomBits(0.0);
                                         }))
               .Set(kRngOpOffset, g_.Table(kI64, one,
                                           [](const AttentionTerms& in) {
                                             return Constant(in.builder(), 0,
                                                             kI64);
                                           }))
               .Set(kRngOpY, mask));
    return mask;
  }
  TensorDesc DropoutScale() {
    if (!dropout_scale_)
      dropout_scale_ = g_.Literal(static_cast<float>(1 / (1 - op_.dropout)));
    return *dropout_scale_;
  }

  // Of o times its gradient.
  TensorDesc RowSum(const TensorDesc& d_o) {
    const TensorDesc terms =
        g_.Pointwise(CUDNN_POINTWISE_MUL, {d_o, t_.Rows("o")},
                     Virtual({s_.batch, s_.heads, s_.queries, s_.value_size}));
    return g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, terms, RowValues());
  }

  void KeyGradient(std::string_view name, const TensorDesc& weights,
                   const TensorDesc& rows, int64_t heads, int64_t width) {
    const TensorDesc per_head =
        heads == s_.heads ? t_.Rows(name)
        : op_.is_packed() ? t_.ScratchLike(name, op_.dtype())
                          : Virtual({s_.batch, s_.heads, s_.keys, width}, io_);
    Product(Transposed(weights), rows, per_head, kOverQueries);
    if (heads != s_.heads)
      g_.Reduce(CUDNN_REDUCE_TENSOR_ADD, per_head, t_.Rows(name));
  }

  // Takes a sum of FP8 products to real units, and from there to FP8.
  void Quantize(TensorDesc x, const Dims& dims, std::string_view descale_a,
                std::string_view descale_b, std::string_view scale,
                std::string_view result, std::string_view amax) {
    for (const std::string_view descale : {descale_a, descale_b})
      x = g_.Pointwise(CUDNN_POINTWISE_MUL, {x, t_.Small(descale)},
                       Virtual(dims));
    g_.Pointwise(CUDNN_POINTWISE_MUL, {x, t_.Small(scale)}, t_.Rows(result));
    g_.Reduce(CUDNN_REDUCE_TENSOR_AMAX, x, t_.SmallResult(amax));
  }

  struct SoftCapping {
    TensorDesc cap;
    TensorDesc ratio;  // The scores over it.
  };

  OperationGraph& g_;
  AttentionTensors& t_;
  const AttentionOp& op_;
  const AttentionSizes& s_;
  cudnnDataType_t io_;
  std::optional<SoftCapping> cap_;
  std::optional<TensorDesc> dropout_scale_;
};

}  // namespace

absl::Status LowerAttention(OperationGraph& graph) {
  const AttentionOp& op = AttentionOf(graph.piece());
  AttentionTensors tensors(graph);
  RETURN_IF_ERROR(Check(op, tensors, graph.form()));
  Template lowering(graph, tensors);
  if (!op.backward) {
    lowering.Forward();
  } else if (op.is_fp8()) {
    lowering.Fp8Backward();
  } else {
    lowering.Backward();
  }
  return graph.status();
}

}  // namespace sednn::gpu::cudnn
