#include "cuda/codegen/attention/writer.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "cuda/codegen/methods.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/checks.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

bool IsScale(std::string_view name) { return absl::StrContains(name, "scale"); }

bool IsOne(const Graph& graph, ValueId id) {
  const Node* const node = graph.producer(id);
  return ConstantValue(graph, id) == 1 ||
         (node != nullptr && node->op.name() == "mul" &&
          IsOne(graph, node->operands[0]) && IsOne(graph, node->operands[1]));
}

// Also gives the reads of operands that may have a gradient.
ByName<Value> TermsOf(const AttentionOp& op, const AttentionTerms& terms,
                      AttentionWriter::LeftOut left_out,
                      std::vector<AuxRead>& reads) {
  // The kernel gives its own number in place of this one.
  const Value product = Constant(terms.builder(), 0, terms.wide());
  ModifiedScore modified =
      terms.Scores(product, !left_out.bias, !left_out.masks);
  auto& [score, slope, aux_reads] = modified;
  reads = aux_reads;
  if (op.has("bias"))
    reads.push_back({"bias", {}, Constant(terms.builder(), 1, terms.wide())});
  Value visible = terms.MaskMod();
  if (op.mask_mod && !left_out.masks) {
    score = Select(visible, score, -INFINITY);
    slope = Select(visible, slope, 0.0);
  }
  if (op.has("mask"))
    visible =
        Pointwise("logical_and", {visible, Convert(terms["mask"], kBool)});
  const AttentionTerms::Extents queries = terms.Queries();
  const AttentionTerms::Extents keys = terms.Keys();
  ByName<Value> named = {
      {"product", product},
      {"score", score},
      {"slope", slope},
      {"visible", visible},
      {"kept", left_out.philox16 && op.generator == "philox16"
                   ? product
                   : terms.DropoutFactor()},
      {"sink", terms.Number("sink", -INFINITY)},
      {"in_block", terms.Number("block_mask")},
      {"first_query", queries.start},
      {"query_room", queries.room},
      {"queries", queries.length},
      {"first_key", keys.start},
      {"key_room", keys.room},
      {"keys", keys.length}};
  for (const OperandSpec& spec : op.Info().operands) {
    if (IsScale(spec.name)) named[spec.name] = terms.Number(spec.name);
    if ((spec.name.ends_with("_pages") || spec.name == "state") &&
        op.has(spec.name))
      named[spec.name] = terms[spec.name];
  }
  return named;
}

}  // namespace

const AttentionOp& AttentionOf(const Piece& piece) {
  return *piece.Head().op.As<AttentionOp>();
}

int AttentionPort(const Piece& piece, std::string_view name) {
  const Node& node = piece.Head();
  const ByName<ValueId> results = AttentionOf(piece).NamedResults(node.results);
  const ValueId operand = node.operand(name);
  return operand != kNone         ? piece.OperandOf(operand)
         : results.contains(name) ? piece.OperandOf(results.at(name))
                                  : kNone;
}

std::string_view RowsName(std::string_view tensor) {
  return tensor == "do"    ? "d_o"
         : tensor == "max" ? "row_max"
         : tensor == "sum" ? "row_sum"
                           : tensor;
}

absl::StatusOr<std::unique_ptr<AttentionWriter>> AttentionWriter::Create(
    const Piece& piece, const std::vector<AttentionTerm>& more,
    LeftOut left_out) {
  Rewriter rewriter(piece.graph);
  for (const Node& node : piece.graph.nodes()) rewriter.Keep(node);
  const Node& head = piece.Head();
  const AttentionTerms terms(AttentionOf(piece),
                             head.op.Named(rewriter.Operands(head)));
  ByName<ValueId> ids;
  std::vector<AuxRead> aux_reads;
  for (const auto& [name, value] :
       TermsOf(AttentionOf(piece), terms, left_out, aux_reads))
    ids[name] = value.id();
  std::vector<Read> reads;
  reads.reserve(aux_reads.size());
  for (const AuxRead& read : aux_reads)
    reads.push_back({read.aux, terms.PositionOf(read).id(), read.partial.id()});
  std::vector<ValueId> more_ids;
  more_ids.reserve(more.size());
  for (const AttentionTerm& term : more) more_ids.push_back(term(terms).id());
  ASSIGN_OR_RETURN(Graph graph, std::move(rewriter).Finish());
  return std::unique_ptr<AttentionWriter>(new AttentionWriter(
      {std::move(graph), piece.alignments, piece.sm_count,
       piece.dynamic_shapes},
      std::move(ids), std::move(reads), std::move(more_ids)));
}

AttentionWriter::AttentionWriter(Piece piece, ByName<ValueId> terms,
                                 std::vector<Read> reads,
                                 std::vector<ValueId> more)
    : piece_(std::move(piece)),
      terms_(std::move(terms)),
      reads_(std::move(reads)),
      more_(std::move(more)),
      op_(AttentionOf(piece_)),
      e_(piece_, 1) {
  DeclareConstants();
}

void AttentionWriter::DeclareConstants() {
  const DType gradient = op_.operand_types.at(op_.backward ? "do" : "q").dtype;
  e_.Line("using T = ", ComputeType(op_.dtype()), ";");
  e_.Line("using Element = ", StoredType(ElementType(op_)), ";");
  e_.Line("using Probability = ", StoredType(op_.dtype()), ";");
  e_.Line("using Gradient = ", StoredType(gradient), ";");
  ConstantMember(e_, "int", "kHeads", op_.sizes.heads);
  ConstantMember(e_, "int", "kWindow", op_.window.value_or(INT32_MAX));
  ConstantMember(e_, "int", "kLookahead",
                 op_.right_bound().value_or(INT32_MAX));
  for (const auto& [name, value] :
       {std::pair("kBottomRight", op_.bottom_right),
        {"kPackedQueries", op_.has("q_offsets")},
        {"kPackedKeys", op_.has("kv_offsets")},
        {"kDropout", op_.has("state") || op_.has("keep")},
        {"kFp8", op_.is_fp8()},
        {"kStoresMax", AttentionPort(piece_, "max") != kNone}})
    ConstantMember(e_, "bool", name, value);
  SizeMethod(e_, "batch", op_.sizes.batch);
  SizeMethod(e_, "queries", op_.sizes.queries);
  SizeMethod(e_, "keys", op_.sizes.keys);
}

void AttentionWriter::DeclareSample() {
  Method(e_, "SampleAt", {op_.sizes.batch}, false, [&](const Index& batch) {
    std::string members = absl::StrCat("int(", e_.Text(batch[0]), ")");
    for (const std::string_view name : {"first_query", "query_room", "queries",
                                        "first_key", "key_room", "keys"}) {
      absl::StrAppend(&members, ", int(",
                      e_.Evaluate(terms_.at(name), batch).name, ")");
    }
    e_.Line("return attention::Sample{", members, "};");
  });
}

std::string AttentionWriter::RowAddress(std::string_view name, const Dims& dims,
                                        const Dims& strides,
                                        std::string_view base) {
  std::string outer = "s.batch";
  std::string row = "i";
  std::string exists = "true";
  const RowStorage storage = op_.StorageOf(name);
  if (storage == RowStorage::kPacked) {
    row = AttentionOp::HasRowPerKey(name) ? "(s.first_key + i)"
                                          : "(s.first_query + i)";
  } else if (storage == RowStorage::kPaged) {
    const ValueId table = terms_.at(name == "k" ? "k_pages" : "v_pages");
    const Dims& size = piece_.graph.type(table).dims;
    outer =
        e_.Evaluate(table, {e_.Existing("s.batch", size[0]),
                            e_.Declare(absl::StrCat("i / ", dims[2]), size[1])})
            .name;
    row = absl::StrCat("i % ", dims[2]);
    exists = absl::StrCat("U(", outer, ") < ", dims[0]);
  }
  const std::string outer_stride = e_.Size(strides[0]);
  const std::string head_stride = e_.Size(strides[1]);
  return absl::StrFormat(
      "%s ? %s + %s * i64(%s) + h / %d * i64(%s) + %s * %dll : nullptr", exists,
      base, outer, outer_stride, op_.sizes.heads / dims[1], head_stride, row,
      strides[2]);
}

void AttentionWriter::DeclareRows(std::string_view name) {
  const Node& node = piece_.Head();
  const int operand = AttentionPort(piece_, name);
  const bool is_delta = name == "delta";
  const ValueId id = is_delta ? node.operand("lse")
                     : node.operand(name) != kNone
                         ? node.operand(name)
                         : op_.NamedResults(node.results).at(name);
  Dims dims = piece_.graph.type(id).dims;
  Dims strides =
      operand == kNone ? RowMajorStrides(dims) : piece_.port(operand).strides;
  dims.resize(4, 1);
  strides.resize(4, 0);
  const DType dtype = piece_.graph.type(id).dtype;
  const int per_word = kFullAlignment / ByteWidth(dtype);
  const bool wide =
      operand != kNone && dtype == ElementType(op_) &&
      piece_.alignments[operand] == kFullAlignment && strides[3] == 1 &&
      std::ranges::all_of(Dims{dims[3], strides[0], strides[1], strides[2]},
                          [&](int64_t n) { return n % per_word == 0; });
  e_.Open(absl::StrCat("DEVICE auto ", RowsName(name), "() const"));
  e_.Open(
      absl::StrFormat("return attention::MakeRows<%d, %d, %d, %v>([this](const "
                      "attention::Sample& s, int h, int i)",
                      dims[1], dims[3], strides[3], wide));
  const std::string base =
      is_delta ? "reinterpret_cast<T*>(scratch)" : absl::StrCat("p", operand);
  const std::string address = operand == kNone && !is_delta
                                  ? "static_cast<T*>(nullptr)"
                                  : RowAddress(name, dims, strides, base);
  e_.Line("return ", address, ";");
  e_.Close(");");
  e_.Close();
}

void AttentionWriter::DeclareOperands() {
  DeclareSample();
  Method(e_, "Sink", {op_.sizes.heads}, false,
         [&](const Index& head) { Return(e_, terms_.at("sink"), head); });
  for (const auto& [name, id] : terms_) {
    if (!IsScale(name)) continue;
    e_.Open(absl::StrCat("DEVICE T ", name, "() const"));
    Return(e_, id, {});
    e_.Close();
  }
  for (const std::string_view name : op_.Info().results) {
    if (!name.starts_with("amax")) continue;
    const int operand = AttentionPort(piece_, name);
    e_.Line("DEVICE f32* ", name, "() const { return ",
            operand == kNone ? "nullptr" : absl::StrCat("p", operand), "; }");
  }
  for (const std::string_view name : {"q", "k", "v", "o", "lse"})
    DeclareRows(name);
  using Names = std::vector<std::string_view>;
  for (const std::string_view name :
       op_.backward ? Names{"do", "dq", "dk", "dv"} : Names{"max", "sum"})
    DeclareRows(name);
}

void AttentionWriter::DeclareScores() {
  const Dims scores = op_.sizes.scores();
  for (const auto& [method, term] :
       {std::pair("Score", "score"), {"Slope", "slope"}}) {
    Method(e_, method, scores, true, [&](const Index& at) {
      e_.Remember(terms_.at("product"), {}, {"result"});
      Return(e_, terms_.at(term), at);
    });
  }
  Method(e_, "Kept", scores, false,
         [&](const Index& at) { Return(e_, terms_.at("kept"), at); });
  Method(e_, "InBlock",
         {scores[0], scores[1], CeilDiv(scores[2], kMaskBlock),
          CeilDiv(scores[3], kMaskBlock)},
         false,
         [&](const Index& at) { Return(e_, terms_.at("in_block"), at); });
}

void AttentionWriter::DeclareVisible() {
  Method(e_, "Visible", op_.sizes.scores(), false,
         [&](const Index& at) { Return(e_, terms_.at("visible"), at); });
}

void AttentionWriter::DeclareStateAndPages() {
  for (const auto& [method, part] : {std::pair("Seed", 0), {"Offset", 1}}) {
    if (!op_.has("state")) break;
    Method(e_, method, {}, false,
           [&](const Index&) { Return(e_, terms_.at("state"), {part}); });
  }
  for (const auto& [method, name] :
       {std::pair("PageOfK", "k_pages"), {"PageOfV", "v_pages"}}) {
    if (!op_.has(name)) continue;
    Method(e_, method, op_.operand_types.at(name).dims, false,
           [&](const Index& at) { Return(e_, terms_.at(name), at); });
  }
}

void AttentionWriter::DeclarePartials(const GradientSums& sums) {
  std::vector<Read> reads = reads_;
  std::erase_if(reads,
                [&](const Read& read) { return !sums.Has(read.operand); });
  ConstantMember(e_, "int", "kPartials", reads.size());
  if (reads.empty()) return;
  Method(e_, "Partials", op_.sizes.scores(), true, [&](const Index& at) {
    e_.Remember(terms_.at("product"), {}, {"result"});
    const auto evaluate = [&](ValueId id) {
      return e_.Evaluate(id, Broadcasted(at, e_.graph().type(id).dims)).name;
    };
    std::string list;
    for (const Read& read : reads) {
      const std::string position = evaluate(read.position);
      const std::string partial = evaluate(read.partial);
      absl::StrAppendFormat(&list, "{%1$s < 0 ? nullptr : %2$s + %1$s, %3$s}, ",
                            position, sums.Address(e_, read.operand), partial);
    }
    e_.Line("return attention::PartialList<T, kPartials>{{", list, "}};");
  });
}

Dims AttentionWriter::MaskDims() const {
  Dims dims =
      BroadcastDims(Dims(4, 1), e_.graph().type(terms_.at("visible")).dims)
          .value();
  const Dims blocks =
      BroadcastDims(Dims(4, 1), e_.graph().type(terms_.at("in_block")).dims)
          .value();
  for (int axis = 0; axis < 4; ++axis) {
    if (blocks[axis] > 1) dims[axis] = op_.sizes.scores()[axis];
  }
  return dims;
}

bool AttentionWriter::HasSlope() const {
  return !IsOne(e_.graph(), terms_.at("slope"));
}

void AttentionWriter::DeclareStore(std::string_view result, const Dims& dims) {
  const Port& port = piece_.port(AttentionPort(piece_, result));
  Method(e_, "StoreGradient", dims, true, [&](const Index& at) {
    e_.Store(port, Broadcasted(at, port.type.dims), Lanes{"result"});
  });
}

absl::StatusOr<KernelSource> AttentionWriter::Finish(
    std::string_view header, std::string_view kernel,
    LaunchDimensions dimensions, int64_t workspace_size) {
  e_.Include(absl::StrCat("attention/", header));
  return e_.FinishProblem(absl::StrCat("attention::", kernel), dimensions,
                          workspace_size);
}

int64_t DeltaBytes(const AttentionOp& op) {
  return op.backward ? BytesOf(AccumulatorType(op.dtype()),
                               op.operand_types.at("lse").elements())
                     : 0;
}

absl::StatusOr<KernelSource> EmitSinkGradient(const Piece& piece) {
  const AttentionOp& op = AttentionOf(piece);
  ASSIGN_OR_RETURN(const auto writer, AttentionWriter::Create(piece));
  writer->DeclareOperands();
  writer->DeclareDelta();
  writer->DeclareStore("dsink", {op.sizes.heads});
  return writer->Finish("row_sums.cuh", "SinkGradient",
                        {op.sizes.heads, AttentionWriter::kThreads},
                        DeltaBytes(op));
}

}  // namespace sednn::gpu
