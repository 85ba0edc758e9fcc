// CTC in three kernels: the log of each step's sum of exponentials, the
// forward-backward recursion, and the gradient. The recursion is over places:
// the labels with a blank around each. Its logs are f64, since they grow with
// the loss, and only their differences reach the gradient.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/codegen/lambdas.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kWarp = 32;
constexpr int kRowsPerBlock = 4;
constexpr uint64_t kMostThreads = 512;

// Each sample has a part of the workspace, of `words` words.
constexpr std::string_view kWorkspace = R"cuda(
  const i64 places = 2 * longest + 1;
  const i64 words = 2 + steps + (steps + 2) * places + classes + longest;
  f64* const likelihood = reinterpret_cast<f64*>(scratch) + n * words;
  f64* const log_sums = likelihood + 1;        // By step.
  f64* const table = log_sums + steps;         // By step and place: alpha, and then the odds of a visit.
  f64* const ahead = table + steps * places;   // Two steps of beta, with what they emit.
  i64* const kept = reinterpret_cast<i64*>(ahead + 2 * places);  // The gradient is 0 from this step on.
  i64* const first = kept + 1;                 // By class: its first label, or -1.
  i64* const next = first + classes;           // By label: the next of its class, or -1.
)cuda";

// A warp takes a step of a sample.
constexpr std::string_view kLogSums = R"cuda(
  const auto greater = [](T a, T b) { return a > b ? a : b; };
  T most = kNever;
  for (Int c = threadIdx.x % 32; c < classes; c += 32) most = greater(most, logit(t, n, c));
  most = AllReduce<32>(most, greater);
  f64 sum = 0;
  for (Int c = threadIdx.x % 32; c < classes; c += 32) sum += exp(logit(t, n, c) - most);
  sum = AllReduce<32>(sum, [](f64 a, f64 b) { return a + b; });
  if (threadIdx.x % 32 == 0) log_sums[t] = most + log(sum);
)cuda";

// A block takes a sample.
constexpr std::string_view kRecursion = R"cuda(
  const i64 length = length_of(n), count = count_of(n);
  bool valid = U(length) <= U(steps) && U(count) <= U(longest);
  for (Int i = 0; valid && i < count; ++i) valid = U(label(n, i)) < U(classes) && label(n, i) != blank;
  if (!valid) {
    if (threadIdx.x > 0) return;
    *likelihood = kInvalid;
    *kept = steps;
    store_loss(n, kInvalid);
    return;
  }
  const Int last = 2 * count;
  const auto emitted = [&](Int t, Int s) { return logit(t, n, s % 2 ? label(n, s / 2) : blank) - log_sums[t]; };
  // Whether a path may come to this place from the label before it.
  const auto skips = [&](Int s) { return s % 2 && s > 1 && s < last && label(n, s / 2) != label(n, s / 2 - 1); };
  const auto log_sum = [&](f64 a, f64 b, f64 c) {
    f64 most = a > b ? a : b;
    most = most > c ? most : c;
    if (most == kNever) most = 0;
    return most + log(f64(exp(T(a - most))) + exp(T(b - most)) + exp(T(c - most)));
  };
  const auto alpha = [&](Int t, Int s) -> f64 {
    return s < 0 ? kNever : t >= 0 ? table[t * places + s] : s == 0 ? 0 : kNever;
  };

  for (Int c = threadIdx.x; c < classes; c += kThreads) first[c] = -1;
  for (Int t = 0; t < length; ++t) {
    for (Int s = threadIdx.x; s <= last; s += kThreads) {
      table[t * places + s] =
          emitted(t, s) + log_sum(alpha(t - 1, s), alpha(t - 1, s - 1), skips(s) ? alpha(t - 1, s - 2) : kNever);
    }
    __syncthreads();
  }
  const f64 total = log_sum(alpha(length - 1, last), alpha(length - 1, last - 1), kNever);
  __syncthreads();
  if (threadIdx.x == 0) {
    *likelihood = total;
    *kept = total == kNever ? 0 : length;
    store_loss(n, total == kNever ? 0 : -total);
    for (Int i = count - 1; i >= 0; --i) {
      next[i] = first[label(n, i)];
      first[label(n, i)] = i;
    }
  }

  for (Int t = length - 1; t >= 0; --t) {
    const f64* const later = ahead + (t + 1) % 2 * places;
    for (Int s = threadIdx.x; s <= last; s += kThreads) {
      const f64 beta = t == length - 1 ? (s >= last - 1 ? 0 : kNever)
          : log_sum(later[s], s < last ? later[s + 1] : kNever, skips(s + 2) ? later[s + 2] : kNever);
      ahead[t % 2 * places + s] = beta + emitted(t, s);
      table[t * places + s] = exp(T(table[t * places + s] + beta - total));
    }
    __syncthreads();
  }
)cuda";

// A thread takes a logit.
constexpr std::string_view kGradient = R"cuda(
  if (t >= *kept) return store_grad(t, n, c, 0);
  if (*likelihood != *likelihood) return store_grad(t, n, c, kInvalid);
  const f64* const visits = table + t * places;
  f64 expected = 0;
  if (c == blank) {
    for (Int i = count_of(n); i >= 0; --i) expected += visits[2 * i];
  }
  for (i64 i = first[c]; i >= 0; i = next[i]) expected += visits[2 * i + 1];
  store_grad(t, n, c, exp(T(logit(t, n, c) - log_sums[t])) - expected);
)cuda";

class CtcScheme {
 public:
  explicit CtcScheme(const Piece& piece)
      : piece_(piece),
        node_(piece.Head()),
        logits_(piece.graph.type(node_.operand("logits"))),
        steps_(logits_.dims[0]),
        batch_(logits_.dims[1]),
        classes_(logits_.dims[2]),
        longest_(piece.graph.type(node_.operand("labels")).dims[1]) {}

  absl::StatusOr<std::vector<KernelSource>> Emit() const {
    std::vector<KernelSource> kernels;
    ASSIGN_OR_RETURN(kernels.emplace_back(), LogSums());
    ASSIGN_OR_RETURN(kernels.emplace_back(), Recursion());
    if (piece_.graph.IsUsed(node_.results[1])) {
      ASSIGN_OR_RETURN(kernels.emplace_back(), Gradient());
    }
    return kernels;
  }

 private:
  int64_t places() const { return 2 * longest_ + 1; }

  absl::StatusOr<KernelSource> LogSums() const {
    Emitter e(piece_, 1);
    e.Line("const Int row = Int(blockIdx.x) * ", kRowsPerBlock,
           " + threadIdx.x / ", kWarp, ";");
    e.Line("if (row >= ", e.Size(steps_ * batch_), ") return;");
    e.Line(absl::StrFormat("const Int t = row / %1$s, n = row %% %1$s;",
                           e.Size(batch_)));
    return Finish(
        e, kLogSums,
        {CeilDiv(steps_ * batch_, kRowsPerBlock), kRowsPerBlock * kWarp});
  }

  absl::StatusOr<KernelSource> Recursion() const {
    const auto threads = static_cast<int>(std::clamp<uint64_t>(
        std::bit_ceil<uint64_t>(places()), kWarp, kMostThreads));
    Emitter e(piece_, 1);
    e.Line("const Int n = blockIdx.x, kThreads = ", threads, ";");
    return Finish(e, kRecursion, {batch_, threads});
  }

  absl::StatusOr<KernelSource> Gradient() const {
    Emitter e(piece_, 1);
    const Index at =
        ThreadPerElement(e, logits_.dims, RowMajorStrides(logits_.dims));
    e.Line("const Int t = ", e.Text(at[0]), ", n = ", e.Text(at[1]),
           ", c = ", e.Text(at[2]), ";");
    return Finish(e, kGradient, ThreadsFor(logits_.elements()));
  }

  // Adds what every body may use, for the sample `n`, and then `body`.
  absl::StatusOr<KernelSource> Finish(Emitter& e, std::string_view body,
                                      LaunchDimensions dimensions) const {
    e.Line("using T = ", ComputeType(logits_.dtype), ";");
    e.Line("const f64 kNever = ", Literal(-INFINITY, kF64),
           ", kInvalid = ", Literal(NAN, kF64), ";");
    e.Line("const i64 steps = ", e.Size(steps_), ";");
    e.Line("const i64 classes = ", e.Size(classes_), ";");
    e.Line("const i64 longest = ", e.Size(longest_), ";");
    e.Line("const i64 blank = ", node_.op.As<CtcLossOp>()->blank, ";");
    const std::string_view readers[] = {"logit", "label", "length_of",
                                        "count_of"};
    for (size_t i = 0; i < std::size(readers); ++i) {
      const ValueId id = node_.operands[i];
      Lambda(e, readers[i], piece_.graph.type(id).dims, /*takes_result=*/false,
             [&](const Index& at) { Return(e, id, at); });
    }
    const std::string_view writers[] = {"store_loss", "store_grad"};
    for (size_t i = 0; i < std::size(writers); ++i) {
      const ValueId id = node_.results[i];
      Lambda(e, writers[i], piece_.graph.type(id).dims, /*takes_result=*/true,
             [&](const Index& at) { StoreResult(e, id, at); });
    }
    e.Line(kWorkspace, body);
    const int64_t words =
        2 + steps_ + (steps_ + 2) * places() + classes_ + longest_;
    return e.Finish(dimensions, "", BytesOf(kF64, batch_ * words));
  }

  const Piece& piece_;
  const Node& node_;
  const TensorType& logits_;
  int64_t steps_;
  int64_t batch_;
  int64_t classes_;
  int64_t longest_;
};

}  // namespace

absl::StatusOr<std::vector<KernelSource>> EmitCtc(const Piece& piece) {
  if (!piece.Head().op.As<CtcLossOp>()) return Decline("has no such plan");
  if (piece.Work().size() != 1) return Decline("fuses nothing with ctc_loss");
  return CtcScheme(piece).Emit();
}

}  // namespace sednn::gpu
