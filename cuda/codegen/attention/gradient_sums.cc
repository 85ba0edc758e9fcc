#include "cuda/codegen/attention/gradient_sums.h"

#include <algorithm>

#include "cuda/codegen/attention/writer.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kMostBlocks = 4096;

int PortOfGradient(const Piece& piece, std::string_view operand) {
  return AttentionPort(piece, absl::StrCat("d", operand));
}

// A strip has 16 keys. In it lie runs of 8 queries, in those the lanes, and in
// a lane two keys of two queries each.
std::string PlaceInStrips(Emitter& e, Dims dims, Index index,
                          const Dims& strips) {
  index.insert(index.begin(), 4 - dims.size(), 0);
  dims.insert(dims.begin(), 4 - dims.size(), 1);
  e.Line("const u32 query = ", e.Text(index[2]), ", key = ", e.Text(index[3]),
         ";");
  const std::string plane = e.Text(index[0] * dims[1] + index[1]);
  const std::string keys = e.Argument(strips[1]);
  return absl::StrFormat(
      "(i64(%s) * %s + key / 16 * 16) * %s + query / 8 * 128 + key %% 8 * 16 + "
      "query %% 8 / 2 * 4 + key / 8 %% 2 * 2 + query %% 2",
      plane, keys, e.Argument(strips[2]));
}

}  // namespace

Index OpenSharedLoop(Emitter& e, const Dims& dims) {
  const int64_t count = Product(dims);
  e.Open(absl::StrCat(
      "for (i64 n = i64(blockIdx.x) * blockDim.x + threadIdx.x; n < ",
      e.Size(count), "; n += gridDim.x * blockDim.x)"));
  return e.Split(e.Declare("n", count), dims);
}

GradientSums::GradientSums(const Piece& piece, int64_t offset)
    : piece_(piece), end_(offset) {
  for (const std::string_view aux : kAuxOperands) Add(aux);
}

void GradientSums::Add(std::string_view operand, Dims strips) {
  if (PortOfGradient(piece_, operand) == kNone) return;
  const AttentionOp& op = AttentionOf(piece_);
  const int64_t count =
      Product(strips.empty() ? op.operand_types.at(operand).dims : strips);
  const int64_t offset = RoundUp(end_, 128);
  sums_.push_back({operand, offset, count, std::move(strips)});
  end_ = offset + BytesOf(AccumulatorType(op.dtype()), count);
}

bool GradientSums::Has(std::string_view operand) const {
  const auto sum = std::ranges::find(sums_, operand, &Sum::operand);
  return sum != sums_.end() && sum->strips.empty();
}

std::string GradientSums::Address(Emitter& e, std::string_view operand) const {
  const auto sum = std::ranges::find(sums_, operand, &Sum::operand);
  return absl::StrFormat(
      "reinterpret_cast<%s*>(reinterpret_cast<char*>(scratch) + i64(%s) * 128)",
      ComputeType(AttentionOf(piece_).dtype()), e.Argument(sum->offset / 128));
}

absl::StatusOr<KernelSource> GradientSums::EmitStore(double factor) const {
  Emitter e(piece_, 1);
  int64_t most = 1;
  for (const Sum& sum : sums_) {
    const Port& port = piece_.port(PortOfGradient(piece_, sum.operand));
    most = std::max(most, port.type.elements());
    const Index index = OpenSharedLoop(e, port.type.dims);
    const std::string address = Address(e, sum.operand);
    const std::string value =
        sum.strips.empty()
            ? absl::StrCat(address, "[n]")
            : absl::StrCat(address, "[",
                           PlaceInStrips(e, port.type.dims, index, sum.strips),
                           "] * ", Literal(factor, kF32));
    e.Store(port, index, Lanes{value});
    e.Close();
  }
  constexpr int kThreads = 256;
  return e.Finish({std::min(CeilDiv(most, kThreads), kMostBlocks), kThreads},
                  end_);
}

}  // namespace sednn::gpu
