#include "cuda/cudnn/errata.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <climits>

#include "cuda/codegen/attention/writer.h"
#include "dnn/compiler/engine.h"
#include "dnn/ops/norm/norm.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

struct Case {
  Case(Installation installation, const Piece& piece, const Plan& plan)
      : sm(installation.compute_capability),
        version(installation.version),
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

  bool is_attention_forward() const {
    return attention != nullptr && !attention->backward;
  }
  // Of attention. Unlike the other engines, it has one kernel for all GPUs.
  bool on_ampere_engine() const { return plan.id == 1; }
  bool has_knob(cudnnBackendKnobType_t knob, int64_t value) const {
    const auto found = plan.knobs.find(knob);
    return found != plan.knobs.end() && found->second == value;
  }

  // Under strict numerics: this pass of a convolution, on one of these engines.
  // They were found on sm_90 with cuDNN up to 9.19. Elsewhere, any engine on
  // tensor cores is taken for one.
  bool is_strict(ConvOp::Pass pass, std::initializer_list<int64_t> ids) const {
    const auto* op = head.op.As<ConvOp>();
    const bool surveyed = sm == 90 && version < 92000;
    return piece.strict_numerics && op != nullptr && op->pass == pass &&
           IsFloat(x().dtype) &&
           (surveyed ? std::ranges::count(ids, plan.id) > 0
                     : plan.notes.contains("TENSOR_CORE"));
  }
  const Dims& filter() const { return graph.type(head.operands[1]).dims; }
  bool has_groups_below(int64_t channels) const {
    const int64_t groups = head.op.As<ConvOp>()->groups;
    return groups > 1 && std::min(filter()[0] / groups, filter()[1]) < channels;
  }

  bool gives(std::string_view result) const {
    return attention != nullptr && AttentionPort(piece, result) != kNone;
  }

  int sm;
  int version;
  const Piece& piece;
  const Graph& graph;
  const Node& head;
  const Node& last;
  const AttentionOp* attention;
  const Plan& plan;
};

// A piece that cannot be repaired avoids the plan.
enum class Remedy : uint8_t { kNeverAsk, kAvoid, kPaddingMask, kNanRepair };

constexpr int kUnfixed = INT_MAX;

// Of cuDNN. One number is the end.
struct Versions {
  constexpr Versions(int end) : end(end) {}  // NOLINT: implicit, for the table.
  constexpr Versions(int first, int end) : first(first), end(end) {}
  bool contains(int version) const { return first <= version && version < end; }

  int first = 0;
  int end;  // The first without the fault.
};

struct Erratum {
  std::string_view fault;
  Versions versions;
  bool (*applies)(const Case&);
  Remedy remedy = Remedy::kAvoid;
};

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
    {"FP8 attention with a split of the keys is reported to scale o wrongly",
     {92400, 92600},
     [](const Case& c) {
       return c.is_attention_forward() && c.attention->is_fp8() &&
              c.sm / 10 == 10 && c.has_knob(CUDNN_KNOB_TYPE_STREAM_K, 1);
     }},
    {"o is reported wrong if the value size alone is past 128",
     {92301, 92900},
     [](const Case& c) {
       return c.is_attention_forward() && c.sm / 10 == 10 &&
              c.attention->sizes.head_size <= 128 &&
              c.attention->sizes.value_size > 128 && !c.on_ampere_engine();
     }},
    {"a packed sample without queries is reported to end the context on sm_12x",
     92600,
     [](const Case& c) {
       return c.is_attention_forward() && c.attention->is_packed() &&
              c.sm / 10 == 12 && !c.on_ampere_engine();
     }},
    {"narrow tiles are reported to misalign an f32 bias of 16-bit attention",
     {92800, kUnfixed},
     [](const Case& c) {
       return c.is_attention_forward() && c.sm / 10 == 10 &&
              BitWidth(c.x().dtype) == 16 && c.attention->has("bias") &&
              c.attention->operand_types.at("bias").dtype == kF32 &&
              c.has_knob(CUDNN_KNOB_TYPE_TILE_N, 1) && !c.on_ampere_engine();
     }},
    {"a single causal query with shared heads is reported wrong", 91900,
     [](const Case& c) {
       if (!c.is_attention_forward()) return false;
       const AttentionSizes& s = c.attention->sizes;
       return s.queries == 1 && c.attention->right_bound() &&
              std::min(s.k_heads, s.v_heads) < s.heads;
     }},
    {"a backward of one query and one key is documented as unsupported",
     kUnfixed,
     [](const Case& c) {
       return c.is_attention_backward() && c.attention->sizes.queries == 1 &&
              c.attention->sizes.keys == 1;
     }},
    {"its heuristics crash on a backward of one sample, head and query",
     {92500, 92900},
     [](const Case& c) {
       if (!c.is_attention_backward()) return false;
       const AttentionSizes& s = c.attention->sizes;
       return s.batch == 1 && s.heads == 1 && s.queries == 1;
     },
     Remedy::kNeverAsk},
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
    {"on sm_8x and sm_12x, a backward reads a packed lse as dense", kUnfixed,
     [](const Case& c) {
       return c.is_attention_backward() && c.attention->is_packed() &&
              (c.sm / 10 == 8 || c.sm / 10 == 12);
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
    {"it packs small groups into one tile, so a NaN spreads between them",
     kUnfixed,
     [](const Case& c) {
       const auto below = [&](int64_t channels, ConvOp::Pass pass,
                              std::initializer_list<int64_t> ids) {
         return c.is_strict(pass, ids) && c.has_groups_below(channels);
       };
       // A fusion numbers its engines otherwise.
       if (c.piece.Work().size() > 1) {
         return below(64, ConvOp::kForward, {10}) ||
                below(16, ConvOp::kForward, {41, 51});
       }
       return below(64, ConvOp::kForward, {22}) ||
              below(16, ConvOp::kForward, {62, 67}) ||
              below(64, ConvOp::kDgrad, {78}) ||
              below(16, ConvOp::kDgrad, {22, 28, 40, 46, 56, 67, 71});
     },
     Remedy::kNanRepair},
    {"it fills a strided filter up with zeros, so a NaN in dy spreads",
     kUnfixed,
     [](const Case& c) {
       return c.is_strict(ConvOp::kDgrad, {40, 43, 56, 57, 58}) &&
              Product(c.head.op.As<ConvOp>()->stride) > 1;
     },
     Remedy::kNanRepair},
    {"its transform of whole tiles spreads a NaN", kUnfixed,
     [](const Case& c) {
       return c.piece.strict_numerics && (c.plan.notes.contains("WINOGRAD") ||
                                          c.plan.notes.contains("FFT"));
     },
     Remedy::kNanRepair},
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
    if (erratum.remedy == remedy &&
        erratum.versions.contains(installation.version) && erratum.applies(c))
      return &erratum;
  }
  return nullptr;
}

bool CanRepairNan(const Piece& piece) {
  const auto* op = piece.Head().op.As<ConvOp>();
  const DType dtype = piece.port(0).type.dtype;
  return op != nullptr && op->pass != ConvOp::kWgrad &&
         piece.Work().size() == 1 &&
         (dtype == kF16 || dtype == kBF16 || dtype == kF32) &&
         piece.graph.outputs()[0].type.dtype == dtype;
}

absl::Status DeclineFor(const Erratum* erratum) {
  return erratum == nullptr ? absl::OkStatus()
                            : Decline("known fault: %s", erratum->fault);
}

}  // namespace

// Early reads happen to the x of norms, the bias of generated products and the
// offsets of grouped ones. So every engine is taken to read early, unless it is
// known to wait.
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

absl::Status CheckMayAsk(Installation installation, const Piece& piece) {
  return DeclineFor(Find(Remedy::kNeverAsk, installation, piece, {}));
}

absl::Status CheckErrata(Installation installation, const Piece& piece,
                         const Plan& plan) {
  RETURN_IF_ERROR(CheckMayAsk(installation, piece));
  if (!CanRepairNan(piece))
    RETURN_IF_ERROR(
        DeclineFor(Find(Remedy::kNanRepair, installation, piece, plan)));
  return DeclineFor(Find(Remedy::kAvoid, installation, piece, plan));
}

bool NeedsNanRepair(Installation installation, const Piece& piece,
                    const Plan& plan) {
  return Find(Remedy::kNanRepair, installation, piece, plan) != nullptr;
}

bool NeedsPaddingMask(Installation installation, const Piece& piece) {
  return Find(Remedy::kPaddingMask, installation, piece, {}) != nullptr;
}

}  // namespace sednn::gpu::cudnn
