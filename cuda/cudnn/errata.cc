#include "cuda/cudnn/errata.h"

#include <climits>

#include "dnn/compiler/engine.h"
#include "dnn/ops/norm.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu::cudnn {
namespace {

struct Case {
  const Graph& graph;
  const Node& head;
  const Node& last;
  const Plan& plan;

  const TensorType& x() const { return graph.type(head.operands[0]); }
};

struct Erratum {
  std::string_view fault;
  int fixed_in;  // The first version without it.
  bool (*applies)(const Case&);
};

constexpr int kUnfixed = INT_MAX;

constexpr Erratum kErrata[] = {
    {"causal attention gives NaN unless its scale is known to be positive",
     kUnfixed,
     [](const Case& c) {
       const auto* op = c.head.op.As<AttentionOp>();
       return op != nullptr && op->causal &&
              !(ConstantValue(c.graph, c.head.operands[3]).value_or(0) > 0);
     }},
    {"attention fails to launch past 65,535 samples or heads", kUnfixed,
     [](const Case& c) {
       return c.head.op.As<AttentionOp>() != nullptr &&
              std::max(c.x().dims[0], c.x().dims[1]) > 65535;
     }},
    {"engine 0 is reported to apply a ReLU after a bias, asked for or not",
     kUnfixed,
     [](const Case& c) {
       return c.head.op.As<ConvOp>() != nullptr && c.last.op.name() == "add" &&
              c.plan.id == 0;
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
    {"engine 0 replays an instance norm's parameter gradients as 0", kUnfixed,
     [](const Case& c) {
       return c.head.op.name() == "instance_norm_backward" && c.plan.id == 0;
     }},
    {"3-D convolution in bf16 is reported to give wrong values", 91500,
     [](const Case& c) {
       return c.head.op.As<ConvOp>() != nullptr && c.x().rank() == 5 &&
              c.x().dtype == kBF16;
     }},
};

}  // namespace

// Seen of the x of norms, the bias of generated products and the offsets of
// grouped ones, so only the engines that are known to wait are spared.
bool MayReadTooEarly(const Piece& piece, bool generated) {
  const Op& op = piece.Head().op;
  return !op.As<AttentionOp>() &&
         (generated || (!op.As<ConvOp>() && !op.As<MatmulOp>()));
}

absl::Status CheckErrata(int version, const Piece& piece, const Plan& plan) {
  const std::vector<const Node*> work = piece.Work();
  for (const Erratum& erratum : kErrata) {
    if (version < erratum.fixed_in &&
        erratum.applies({piece.graph, piece.Head(), *work.back(), plan})) {
      return Decline("known fault: %s", erratum.fault);
    }
  }
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
