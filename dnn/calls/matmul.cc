// A matrix product, with its bias and activation, as a graph.
#include "dnn/ops/matmul.h"

#include "dnn/calls/translator.h"
#include "dnn/ops/pointwise.h"
#include "dnn/runners.h"

namespace sednn::dnn {

absl::StatusOr<Graph> FusedMatmulProblem::ToGraph() const {
  using enum ActivationMode;
  Translator t("fused matmul");
  t.Allow(activation_mode, {ActivationMode::kNone, kRelu, kRelu6, kElu,
                            kGeluExact, kTanh, kSigmoid});
  const auto matrix = [](DataType type, uint64_t rows, uint64_t columns,
                         int64_t pitch, bool transposed) {
    return Memory(type,
                  {static_cast<int64_t>(rows), static_cast<int64_t>(columns)},
                  transposed ? Dims{1, pitch} : Dims{pitch, 1});
  };
  const Value a = t.Input("a", matrix(input_type, m, k, lda, trans_a));
  const Value b = t.Input("b", matrix(input_type, k, n, ldb, trans_b));
  const Value bias =
      t.Input("bias", {bias_type, Dims{static_cast<int64_t>(n)}});
  const bool plain = ByteWidth(a.dtype()) > 1 && input_type == output_type &&
                     bias_type == output_type;
  Value sum = Matmul(a, b, {.type = ProductType(a, /*exact=*/!plain)});
  if (!plain) sum = InFloat(sum);
  t.Output("c",
           t.Activate(activation_mode, sum + Convert(bias, sum.dtype()), 0),
           matrix(output_type, m, n, ldc, false));
  return std::move(t).Finish();
}

}  // namespace sednn::dnn
