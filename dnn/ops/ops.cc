#include "dnn/ops/ops.h"

#include "absl/strings/match.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn {
namespace {

std::vector<Op> ListOps() {
  std::vector<Op> ops = {
      ConstantOp{},
      IotaOp{},
      ConvertOp{},
      BroadcastOp{},
      ReshapeOp{},
      TransposeOp{},
      SliceOp{},
      ConcatenateOp{},
      PadOp{},
      GatherOp{},
      SoftmaxOp{},
      MatmulOp{},
      ConvOp{},
      PoolOp{.average = false},
      PoolOp{.average = true},
      RowNormOp{.centered = true},
      RowNormOp{.centered = false},
      BatchNormInferenceOp{},
      AttentionOp{},
  };
  for (const auto& mode : PointwiseModes())
    ops.emplace_back(PointwiseOp{&mode});
  for (const auto& mode : ReduceModes()) ops.emplace_back(ReduceOp{&mode});
  return ops;
}

}  // namespace

absl::Span<const Op> AllOps() {
  static const auto* const ops = new std::vector(ListOps());
  return *ops;
}

absl::StatusOr<Op> FindOp(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Op& op : AllOps()) {
    if (absl::EqualsIgnoreCase(op.name(), name)) return op;
    known.push_back(op.name());
  }
  return Invalid("unknown op \"%s\"%s", name, DidYouMean(name, known));
}

}  // namespace sednn
