#include "cuda/codegen/attention/prologue.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kBlocksToFill = 1024;

struct Stored {
  int port;
  AttentionTerm compute;
};

std::vector<Stored> WholeResults(const Piece& piece, bool skips_hidden) {
  const AttentionOp& op = AttentionOf(piece);
  const AttentionTerm zero = [](const AttentionTerms& in) {
    return Constant(in.builder(), 0);
  };
  std::vector<Stored> results;
  for (const std::string_view name : op.ResultNames()) {
    const int port = AttentionPort(piece, name);
    if (port == kNone) continue;
    if (name == "next_state")
      results.push_back({port, &AttentionTerms::NextState});
    if (name == "keep")
      results.push_back(
          {port, op.generator != "cudnn" ? &AttentionTerms::DrawKeep : zero});
    if (name.starts_with("amax") ? !skips_hidden || op.has_lengths()
                                 : name == "dbias" && skips_hidden &&
                                       (op.has_band() || op.has_lengths())) {
      results.push_back({port, zero});
    }
  }
  return results;
}

// The results with rows that the later kernels leave out.
std::vector<std::string_view> ResultsToClear(const Piece& piece,
                                             bool skips_hidden) {
  constexpr std::string_view kWithRows[] = {"o",  "lse", "max", "sum",
                                            "dq", "dk",  "dv"};
  const AttentionOp& op = AttentionOf(piece);
  std::vector<std::string_view> names;
  for (const std::string_view name : op.ResultNames()) {
    if (AttentionPort(piece, name) != kNone &&
        std::ranges::count(kWithRows, name) > 0 &&
        (op.StorageOf(name) == RowStorage::kPacked ||
         (skips_hidden && op.has_lengths())))
      names.push_back(name);
  }
  return names;
}

void ClearRows(Emitter& e, std::string_view name, bool skips_hidden) {
  const AttentionOp& op = AttentionOf(e.piece());
  const Port& port = e.piece().port(AttentionPort(e.piece(), name));
  e.Line(absl::StrFormat(
      "attention::ClearRows(*this, %s(), {.per_key = %v, .logarithm = %v, "
      ".packed = %v, .empty_samples = %v}, %s);",
      RowsName(name), AttentionOp::HasRowPerKey(name),
      name == "lse" || name == "max", op.StorageOf(name) == RowStorage::kPacked,
      skips_hidden && op.has_lengths(), e.Size(port.type.dims[2])));
}

}  // namespace

AttentionPrologue Clearing(const GradientSums& sums) {
  AttentionPrologue prologue;
  for (const GradientSums::Sum& sum : sums.all()) {
    prologue.tables.push_back({[count = sum.count](const AttentionTerms& in) {
                                 return Constant(in.builder(), 0, in.wide(),
                                                 {count});
                               },
                               sum.offset});
  }
  return prologue;
}

absl::StatusOr<std::optional<KernelSource>> EmitAttentionPrologue(
    const Piece& piece, const AttentionPrologue& prologue) {
  const std::vector<Stored> results =
      WholeResults(piece, prologue.skips_hidden);
  const std::vector<std::string_view> cleared =
      ResultsToClear(piece, prologue.skips_hidden);
  std::vector<AttentionTerm> terms;
  terms.reserve(results.size() + prologue.tables.size());
  for (const Stored& result : results) terms.push_back(result.compute);
  for (const AttentionPrologue::Table& table : prologue.tables)
    terms.push_back(table.compute);
  if (terms.empty() && cleared.empty()) return std::nullopt;

  ASSIGN_OR_RETURN(const auto writer, AttentionWriter::Create(piece, terms));
  Emitter& e = writer->emitter();
  int64_t most = 1;  // Elements of one tensor.
  int64_t workspace_size = 0;
  e.Open("DEVICE void StoreTerms() const");
  for (size_t i = 0; i < terms.size(); ++i) {
    const TensorType& type = e.graph().type(writer->more(i));
    const Port* port =
        i < results.size() ? &e.piece().port(results[i].port) : nullptr;
    const Dims& dims = port != nullptr ? port->type.dims : type.dims;
    most = std::max(most, Product(dims));
    const Index index = OpenSharedLoop(e, dims);
    const Lanes value =
        e.Evaluate(writer->more(i), Broadcasted(index, type.dims));
    if (port != nullptr) {
      e.Store(*port, index, value);
    } else {
      const int64_t offset = prologue.tables[i - results.size()].offset;
      workspace_size = std::max(workspace_size, offset + type.bytes());
      e.Line("Set(reinterpret_cast<", StoredType(type.dtype),
             "*>(scratch)[n + ", e.Size(offset / ByteWidth(type.dtype)), "], ",
             value.name, ");");
    }
    e.Close();
  }
  e.Close();
  const AttentionOp& op = AttentionOf(piece);
  if (op.is_packed())
    most = std::max(most, op.operand_types.at("q").elements() / 64);
  int64_t blocks =
      std::min(CeilDiv(most, AttentionWriter::kThreads), kBlocksToFill);
  if (!cleared.empty()) {
    blocks = RoundUp(blocks, op.sizes.batch);
    writer->DeclareOperands();
  }
  e.Open("DEVICE void ClearResults() const");
  for (const std::string_view name : cleared)
    ClearRows(e, name, prologue.skips_hidden);
  e.Close();
  return writer->Finish("prologue.cuh", "Prologue",
                        {blocks, AttentionWriter::kThreads}, workspace_size);
}

}  // namespace sednn::gpu
