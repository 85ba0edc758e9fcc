#include "cuda/cudnn/errata.h"

#include <climits>

#include "cuda/codegen/attention_writer.h"
#include "dnn/compiler/engine.h"
#include "dnn/ops/norm.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu::cudnn {
namespace {

struct Case {
  Case(Installation installation, const Piece& piece, const Plan& plan)
      : sm(installation.compute_capability),
        piece(piece),
        graph(piece.graph),
        head(piece.Head()),
        last(*piece.Work().back()),
        attention(head.op.As<AttentionOp>()),
        plan(plan) {}

  const TensorType& x() const { return graph.type(head.operands[0]); }
  bool is_attention_backward() const {
    return attention != nullptr && attention->backward;
  }

  bool gives(std::string_view result) const {
    return attention != nullptr && AttentionPort(piece, result) != kNone;
  }

  int sm;
  const Piece& piece;
  const Graph& graph;
  const Node& head;
  const Node& last;
  const AttentionOp* attention;
  const Plan& plan;
};

enum class Remedy : uint8_t { kAvoid, kPaddingMask };

struct Erratum {
  std::string_view fault;
  int fixed_in;  // The first version without it.
  bool (*applies)(const Case&);
  Remedy remedy = Remedy::kAvoid;
};

constexpr int kUnfixed = INT_MAX;

constexpr Erratum kErrata[] = {
    {"masked attention gives NaN unless its scale is known to be positive",
     kUnfixed,
     [](const Case& c) {
       const AttentionOp* op = c.attention;
       return op != nullptr &&
              (op->has_band() || op->has_lengths() || op->is_paged() ||
               op->backward) &&
              (op->backward || c.plan.id != 1) &&
              !(ConstantValue(c.graph, c.head.operand("scale")).value_or(0) >
                0);
     }},
    {"attention fails to launch past 65,535 samples or heads", kUnfixed,
     [](const Case& c) {
       const AttentionOp* op = c.attention;
       return op != nullptr &&
              std::max(op->sizes.batch, op->sizes.heads) > 65535 &&
              (op->backward || c.plan.id != 2);
     }},
    {"FP8 attention with dropout writes outside its shared memory", kUnfixed,
     [](const Case& c) {
       return c.attention != nullptr && c.attention->is_fp8() &&
              c.attention->has("state");
     }},
    {"FP8 attention past a head size of 128 is reported wrong from sm_100 on",
     kUnfixed,
     [](const Case& c) {
       return c.attention != nullptr && c.attention->is_fp8() && c.sm >= 100 &&
              c.attention->sizes.head_size > 128;
     }},
    {"attention of a single query is reported wrong from sm_100 on", kUnfixed,
     [](const Case& c) {
       return c.attention != nullptr && !c.attention->backward && c.sm >= 100 &&
              c.attention->sizes.queries == 1;
     }},
    {"a window without a causal mask is wrong past 1,024 keys", 91401,
     [](const Case& c) {
       return c.attention != nullptr && c.attention->window &&
              !c.attention->causal && c.attention->sizes.keys > 1024;
     }},
    {"the gradient of a bias with one row or column is wrong and overruns",
     kUnfixed,
     [](const Case& c) {
       if (!c.gives("dbias")) return false;
       const Dims& bias = c.attention->operand_types.at("bias").dims;
       return bias.size() < 2 || bias.back() == 1 || bias.end()[-2] == 1;
     }},
    {"the gradient of a bias is wrong under soft-capping", kUnfixed,
     [](const Case& c) { return c.gives("dbias") && c.attention->score_mod; }},
    {"the gradient of a sink is NaN in a packed batch", kUnfixed,
     [](const Case& c) {
       return c.gives("dsink") && c.attention->is_packed();
     }},
    {"f32 attention clears only half of the padding of o", kUnfixed,
     [](const Case& c) {
       return c.attention != nullptr && c.x().dtype == kF32 &&
              c.attention->has("q_lengths");
     }},
    {"f32 attention of a single query writes one of the heads that share keys",
     kUnfixed,
     [](const Case& c) {
       if (c.attention == nullptr || c.x().dtype != kF32) return false;
       const AttentionSizes& s = c.attention->sizes;
       return s.queries == 1 && std::min(s.k_heads, s.v_heads) < s.heads;
     }},
    {"a single query is computed even if its sample has none", kUnfixed,
     [](const Case& c) {
       const AttentionOp* op = c.attention;
       return op != nullptr && !op->backward && op->sizes.queries == 1 &&
              (op->has("q_lengths") || op->has("q_offsets"));
     }},
    {"shared heads get a gradient of NaN from a sample without queries", 91900,
     [](const Case& c) {
       if (!c.is_attention_backward()) return false;
       const AttentionSizes& s = c.attention->sizes;
       return c.attention->has_lengths() &&
              std::min(s.k_heads, s.v_heads) < s.heads;
     }},
    {"before sm_90, a backward reads a packed lse as dense", kUnfixed,
     [](const Case& c) {
       return c.is_attention_backward() && c.attention->is_packed() &&
              c.sm < 90;
     }},
    {"dq is NaN for very negative scores if the keys end in half a tile",
     kUnfixed,
     [](const Case& c) {
       if (!c.is_attention_backward()) return false;
       const AttentionOp& op = *c.attention;
       const bool hides_the_rest =
           op.causal && (op.bottom_right || op.sizes.queries <= op.sizes.keys);
       return c.sm == 90 && op.sizes.keys % 128 == 64 && !hides_the_rest;
     },
     Remedy::kPaddingMask},
    {"dk and dv are NaN for very negative scores of a single query", kUnfixed,
     [](const Case& c) {
       return c.is_attention_backward() && c.sm == 90 &&
              c.attention->sizes.queries == 1;
     },
     Remedy::kPaddingMask},
    {"a backward reads past keys that do not fill a tile", 91501,
     [](const Case& c) {
       return c.is_attention_backward() && c.attention->sizes.keys % 128 != 0;
     },
     Remedy::kPaddingMask},
    {"a window needs lengths if there are more queries than keys", kUnfixed,
     [](const Case& c) {
       return c.attention != nullptr && c.attention->window &&
              c.attention->sizes.queries > c.attention->sizes.keys;
     },
     Remedy::kPaddingMask},
    {"engine 0 is reported to apply a ReLU after a bias, asked for or not",
     kUnfixed,
     [](const Case& c) {
       return c.head.op.As<ConvOp>() != nullptr && c.last.op.name() == "add" &&
              c.plan.id == 0;
     }},
    {"engine 0 ignores a narrower type for a product, and overruns it",
     kUnfixed,
     [](const Case& c) {
       return c.head.op.As<MatmulOp>() != nullptr && c.plan.id == 0 &&
              BitWidth(c.graph.outputs()[0].type.dtype) < BitWidth(c.x().dtype);
     }},
    {"pooling engine 3 writes past the end of y", kUnfixed,
     [](const Case& c) {
       return c.head.op.name().find("_pool") != std::string_view::npos &&
              c.plan.id == 3;
     }},
    {"this norm engine fails on 16-byte alignment, which it accepted", 91900,
     [](const Case& c) {
       if (c.head.op.As<NormBackwardOp>()) return c.plan.id == 4;
       return c.head.op.As<NormOp>() && (c.plan.id == 5 || c.plan.id == 6);
     }},
    {"engines 1 and 20 give a wrong filter gradient for unequal padding",
     kUnfixed,
     [](const Case& c) {
       const auto* op = c.head.op.As<ConvOp>();
       return op != nullptr && op->pass == ConvOp::kWgrad &&
              op->padding != op->padding_after &&
              (c.plan.id == 1 || c.plan.id == 20);
     }},
    {"a batch norm's mask is wrong unless its channels fill whole bytes",
     kUnfixed,
     [](const Case& c) {
       return c.head.op.name() == "batch_norm" && c.x().dims[1] % 8 != 0 &&
              c.graph.type(c.last.results[0]).dtype == kB1;
     }},
    {"engine 0 replays an instance norm's parameter gradients as 0", kUnfixed,
     [](const Case& c) {
       return c.head.op.name() == "instance_norm_backward" && c.plan.id == 0;
     }},
    {"3-D convolution in bf16 is reported to give wrong values", 91500,
     [](const Case& c) {
       return c.head.op.As<ConvOp>() != nullptr && c.x().rank() == 5 &&
              c.x().dtype == kBF16;
     }},
    {"a network gives another gradient where a ReLU's input is 0", kUnfixed,
     [](const Case& c) {
       const auto* op = c.head.op.As<RnnOp>();
       return op != nullptr && op->backward && op->mode == "relu";
     }},
};

const Erratum* Find(Remedy remedy, Installation installation,
                    const Piece& piece, const Plan& plan) {
  const Case c(installation, piece, plan);
  for (const Erratum& erratum : kErrata) {
    if (erratum.remedy == remedy && installation.version < erratum.fixed_in &&
        erratum.applies(c))
      return &erratum;
  }
  return nullptr;
}

}  // namespace

// Seen of the x of norms, the bias of generated products and the offsets of
// grouped ones, so only the engines that are known to wait are spared.
bool MayReadTooEarly(const Piece& piece, bool generated) {
  const Op& op = piece.Head().op;
  return !op.As<AttentionOp>() &&
         (generated || (!op.As<ConvOp>() && !op.As<MatmulOp>()));
}

// From a kernel cache, attention gets a kernel that was made for other sizes,
// and a norm crashes once the cache has been saved and loaded.
bool MayShareKernels(const Piece& piece) {
  const std::string_view op = piece.Head().op.name();
  return op == "matmul" || op == "conv";
}

absl::Status CheckErrata(Installation installation, const Piece& piece,
                         const Plan& plan) {
  const Erratum* const erratum =
      Find(Remedy::kAvoid, installation, piece, plan);
  return erratum == nullptr ? absl::OkStatus()
                            : Decline("known fault: %s", erratum->fault);
}

bool NeedsPaddingMask(Installation installation, const Piece& piece) {
  return Find(Remedy::kPaddingMask, installation, piece, {}) != nullptr;
}

}  // namespace sednn::gpu::cudnn
