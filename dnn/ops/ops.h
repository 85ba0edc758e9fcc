#pragma once

// Every op, with its builder functions. docs/ops.md says what each computes.
#include "dnn/ops/attention/attention.h"
#include "dnn/ops/constant.h"
#include "dnn/ops/conv.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/norm/group_batch_norm.h"
#include "dnn/ops/norm/group_norm.h"
#include "dnn/ops/norm/lrn.h"
#include "dnn/ops/norm/norm.h"
#include "dnn/ops/norm/peer_batch_norm.h"
#include "dnn/ops/norm/split_batch_norm.h"
#include "dnn/ops/order.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/pool.h"
#include "dnn/ops/quantize.h"
#include "dnn/ops/random.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/resize.h"
#include "dnn/ops/sequence/ctc.h"
#include "dnn/ops/sequence/rnn.h"
#include "dnn/ops/shape.h"
#include "dnn/ops/tally.h"
#include "dnn/ops/update.h"

namespace sednn {

struct OpFamily {
  std::string_view name;
  std::string_view doc;  // What holds for all its ops.
  std::vector<Op> ops;   // Each with its default attributes.
};

absl::Span<const OpFamily> OpFamilies();

std::vector<Op> AllOps();

// Ignores letter case. The error for a typo suggests the nearest name.
absl::StatusOr<Op> FindOp(std::string_view name);

}  // namespace sednn
