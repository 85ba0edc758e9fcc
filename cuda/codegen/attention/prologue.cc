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
          {port, op.generator == "philox" ? &AttentionTerms::DrawKeep : zero});
    if (name.starts_with("amax") ? !skips_hidden || op.has_lengths()
                                 : name == "dbias" && skips_hidden &&
                                       (op.has_band() || op.has_lengths())) {
      results.push_back({port, zero});
    }
  }
  return results;
}

// Lines that write the rows of one result that the later kernels leave out.
std::string ClearRows(const AttentionOp& op, std::string_view name,
                      int64_t tokens, bool skips_hidden) {
  const bool per_key = AttentionOp::HasRowPerKey(name);
  const bool packed = op.StorageOf(name) == RowStorage::kPacked;
  const bool logarithm = name == "lse" || name == "max";
  const std::string_view first = per_key ? "first_key" : "first_query";
  const std::string_view room = per_key ? "key_room" : "query_room";
  const std::string_view length = per_key ? "keys" : "queries";
  const std::string_view unused = logarithm ? "lowest" : "zero";
  std::string lines;
  if (packed) {
    absl::StrAppendFormat(
        &lines,
        "  Clear(%1$s, s, s.%4$s, s.%3$s, %5$s, part, kBlocks / kBatch);\n"
        "  Clear(%1$s, first, -first.%2$s, 0, %5$s, blockIdx.x, kBlocks);\n"
        "  Clear(%1$s, last, last.%3$s, %6$d - last.%2$s, %5$s, blockIdx.x, "
        "kBlocks);\n",
        RowsName(name), first, room, length, unused, tokens);
  }
  if (skips_hidden && op.has_lengths()) {
    const auto clear = [&](std::string_view from, std::string_view to,
                           std::string_view value) {
      absl::StrAppendFormat(&lines,
                            "  if (s.keys == 0 || s.queries == 0) Clear(%s, s, "
                            "%s, %s, %s, part, kBlocks / kBatch);\n",
                            RowsName(name), from, to, value);
    };
    const std::string end = absl::StrCat("s.", length);
    clear("0", end, logarithm ? "sink" : "zero");
    if (!packed) clear(end, absl::StrCat(tokens), unused);
  }
  return lines;
}

std::string ClearRows(const Piece& piece, bool skips_hidden) {
  const AttentionOp& op = AttentionOf(piece);
  std::string lines;
  for (const std::string_view name : op.ResultNames()) {
    constexpr std::string_view kWithRows[] = {"o",  "lse", "max", "sum",
                                              "dq", "dk",  "dv"};
    const int port = AttentionPort(piece, name);
    if (port == kNone || std::ranges::count(kWithRows, name) == 0) continue;
    lines += ClearRows(op, name, piece.port(port).type.dims[2], skips_hidden);
  }
  return lines;
}

// Opens a loop in which the grid's threads share the elements of `dims`.
Index OpenSharedLoop(Emitter& e, const Dims& dims) {
  const int64_t count = Product(dims);
  e.Open(absl::StrCat(
      "for (i64 n = i64(blockIdx.x) * kThreads + threadIdx.x; n < ", count,
      "; n += kBlocks * kThreads)"));
  return e.Split(e.Declare("n", count), dims);
}

}  // namespace

absl::StatusOr<std::optional<KernelSource>> EmitAttentionPrologue(
    const Piece& piece, const AttentionPrologue& prologue) {
  const std::vector<Stored> results =
      WholeResults(piece, prologue.skips_hidden);
  const std::string clearing = ClearRows(piece, prologue.skips_hidden);
  std::vector<AttentionTerm> terms;
  terms.reserve(results.size() + prologue.tables.size());
  for (const Stored& result : results) terms.push_back(result.compute);
  for (const AttentionPrologue::Table& table : prologue.tables)
    terms.push_back(table.compute);
  if (terms.empty() && clearing.empty()) return std::nullopt;

  ASSIGN_OR_RETURN(const auto writer, AttentionWriter::Create(piece, terms));
  Emitter& e = writer->emitter();
  int64_t most = 1;  // Elements of one tensor.
  int64_t workspace_size = 0;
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
             "*>(reinterpret_cast<char*>(scratch) + ", offset, ")[n], ",
             value.name, ");");
    }
    e.Close();
  }
  const AttentionOp& op = AttentionOf(piece);
  if (op.is_packed())
    most = std::max(most, op.operand_types.at("q").elements() / 64);
  int64_t blocks =
      std::min(CeilDiv(most, AttentionWriter::kThreads), kBlocksToFill);
  if (!clearing.empty()) {
    blocks = RoundUp(blocks, op.sizes.batch);
    writer->DeclareOperands();
    e.Line(
        "const Sample s = sample(blockIdx.x % kBatch), first = sample(0), last "
        "= sample(kBatch - 1);");
    e.Line("const int part = blockIdx.x / kBatch;");
    e.Line("const auto zero = [](int) { return 0; };");
    e.Line("const auto lowest = [](int) { return Lowest(); };\n", clearing);
  }
  return writer->Finish(blocks,
                        absl::StrCat("constexpr i64 kBlocks = ", blocks, ";\n"),
                        workspace_size);
}

}  // namespace sednn::gpu
