#include "cuda/codegen/products/hopper/problem.h"

#include <algorithm>
#include <numeric>

#include "cuda/codegen/products/hopper/routing.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu::products {
namespace {

constexpr int kStripLines = 64;
constexpr int kWidestTile = 256;
constexpr size_t kMostReductions = 3;
constexpr int64_t kScaledBlock = 128;
// Positions and counts of tiles are 32-bit integers, with room to round up.
constexpr int64_t kLongestAxis = int64_t{1} << 30;
constexpr int64_t kMostResults = int64_t{1} << 36;

bool IsFp8(DType dtype) { return dtype == kF8E4M3 || dtype == kF8E5M2; }

// Follows an operand back to its port, and gives it that port's strides.
absl::StatusOr<Dims> Trace(const Piece& piece, ValueId id, Matrices& m) {
  const Graph& graph = piece.graph;
  m.order = RowMajorOrder(graph.type(id).rank());
  if (const Node* const gather = graph.producer(id);
      gather != nullptr && GathersRows(graph, piece.Head(), *gather))
    id = gather->operands[0];
  for (const Node* node; (node = graph.producer(id)); id = node->operands[0]) {
    if (m.dequantize != nullptr || !ScalesBlocks(graph, *node))
      return Decline("does not fuse %s before a product", node->op.name());
    if (const auto* transpose = node->op.As<TransposeOp>()) {
      m.order = Permute(m.order, InversePermutation(transpose->order));
    } else {
      m.dequantize = node;
    }
  }
  m.operand = piece.OperandOf(id);
  m.dtype = graph.type(id).dtype;
  return Permute(piece.port(m.operand).strides, InversePermutation(m.order));
}

// `batch` has the dims that the operand's leading axes broadcast to, and those
// fold into `batches` and the lines.
absl::StatusOr<Matrices> MatricesOf(const Piece& piece, ValueId id, Dims batch,
                                    int64_t batches, bool depth_is_last,
                                    bool ragged) {
  Matrices m = {};
  ASSIGN_OR_RETURN(Dims strides, Trace(piece, id, m));
  const Dims& own = piece.graph.type(id).dims;
  Dims dims = std::move(batch);
  dims.insert(dims.end(), own.end() - 2, own.end());
  strides = BroadcastStrides(own, strides, static_cast<int>(dims.size()));
  if (!depth_is_last) {
    std::swap(dims.back(), dims.end()[-2]);
    std::swap(strides.back(), strides.end()[-2]);
  }
  Dims to = {batches, Product(dims) / batches / dims.back(), dims.back()};
  const std::optional<Dims> folded = ReshapeStrides(dims, strides, to);
  if (!folded)
    return Decline("the axes of %v do not fold into three",
                   piece.graph.type(id));
  strides = *folded;
  m.batched = strides[0] != 0;
  if (!m.batched) to[0] = 1;
  m.along_depth =
      !ragged && (strides[2] == 1 || (to[2] == 1 && strides[1] != 1));
  if (!m.along_depth)
    std::swap(to[1], to[2]), std::swap(strides[1], strides[2]);
  const int per_word = kFullAlignment / ByteWidth(m.dtype);
  if ((to[2] > 1 && strides[2] != 1) || (to[1] > 1 && strides[1] < to[2]) ||
      (strides[0] | strides[1]) % per_word != 0 ||
      piece.alignments[m.operand] < kFullAlignment)
    return Decline("needs the rows or columns of each operand 16-byte aligned");
  if (IsFp8(m.dtype) && !m.along_depth)
    return Decline("needs FP8 operands that are contiguous along the depth");
  if (piece.port(m.operand).bytes() >=
      (ragged ? kMostRaggedBytes : kMostResults))
    return Decline(
        "takes operands under 64 GiB, or for a grouped gradient 16 GiB");
  m.map = PanelMap::Of(m.dtype, {to[0], 1, to[1], to[2]},
                       {strides[0], 0, strides[1], strides[2]}, kStripLines,
                       ragged);
  return m;
}

// Of the scales, along the product's axis that is `from_end` from its last.
int64_t BlockAlong(const Matrices& m, int from_end) {
  const Dims& block = m.dequantize->op.As<BlockDequantizeOp>()->block;
  return Permute(block, InversePermutation(m.order)).end()[-1 - from_end];
}

absl::Status CheckScales(const HopperProblem& p) {
  const bool scaled = p.a.dequantize != nullptr;
  if (std::ranges::any_of(p.b, [&](const Matrices& b) {
        return (b.dequantize != nullptr) != scaled;
      }))
    return Decline(
        "takes scales for the blocks of both operands or of neither");
  if (scaled &&
      (p.b.size() > 1 || p.transposed || BlockAlong(p.a, 0) != kScaledBlock ||
       BlockAlong(p.b[0], 1) != kScaledBlock ||
       BlockAlong(p.b[0], 0) % kScaledBlock != 0))
    return Decline("takes blocks that are 128 deep, and in b as wide");
  return absl::OkStatus();
}

absl::Status CheckRouting(const Piece& piece, const HopperProblem& p) {
  const Graph& graph = piece.graph;
  if (p.gather != nullptr &&
      (!p.a.along_depth || p.a.dequantize != nullptr ||
       graph.producer(p.gather->operands[0]) != nullptr ||
       BytesOf(p.a.dtype, p.depth) % kFullAlignment != 0 ||
       graph.type(p.gather->operands[0]).dims[0] > kLongestAxis))
    return Decline("gathers only rows of an input, in whole 16-byte words");
  if (p.scatter == nullptr) return absl::OkStatus();
  const auto y =
      std::ranges::find(graph.outputs(), p.scatter->results[0], &Port::value);
  if (y == graph.outputs().end() || y->strides.back() != 1 ||
      y->strides[0] < y->type.dims[1] || p.bands.size() > 1 ||
      !graph.value(y->value).users.empty())
    return Decline("scatters one product or a pair, to a row-major output");
  return absl::OkStatus();
}

// Finds what the epilogue has besides pointwise ops, and gives the nodes whose
// results do not follow from a product.
absl::StatusOr<std::vector<const Node*>> ReadEpilogue(const Piece& piece,
                                                      HopperProblem& p) {
  const Graph& graph = piece.graph;
  const Node& head = piece.Head();
  p.reductions = EpilogueReductions(graph, head);
  std::vector<const Node*> others = p.reductions.nodes();
  std::set<ValueId> followers;
  for (const Node* node : piece.Work()) {
    if (node->op.kind() == OpKind::kAnchor)
      followers.merge(Followers(graph, node->results[0]));
    if (SlicesLines(graph, *node) && followers.contains(node->operands[0])) {
      p.rotated_columns = std::lcm(p.rotated_columns,
                                   graph.type(node->operands[0]).dims.back());
      if (kWidestTile % p.rotated_columns != 0 &&
          (kWidestTile - kStripLines) % p.rotated_columns != 0)
        return Decline("rotates only lines whose length divides 192 or 256");
    }
    if (p.scatter == nullptr && ScattersRows(graph, head, *node) &&
        followers.contains(node->operands[2])) {
      p.scatter = node;
      others.push_back(node);
    }
  }
  return others;
}

absl::Status ReadOperands(const Piece& piece, HopperProblem& p) {
  const Graph& graph = piece.graph;
  const Node& head = piece.Head();
  const Dims& dims = p.bands[0].dims;
  const bool wgrad = p.grouping == HopperProblem::kGroupedDepth;
  const Dims batch(dims.begin(), dims.end() - (wgrad ? 3 : 2));
  p.batches = p.merged ? 1 : Product(dims) / dims.back() / dims.end()[-2];
  p.rows = p.transposed ? dims.back() : Product(dims) / dims.back() / p.batches;
  p.depth = graph.type(head.operands[0]).dims.end()[wgrad ? -2 : -1];
  ASSIGN_OR_RETURN(p.a, MatricesOf(piece, head.operands[0], batch,
                                   wgrad ? 1 : p.batches, !wgrad, wgrad));
  for (const Band& band : p.bands) {
    p.columns.push_back(band.dims.end()[p.transposed ? -2 : -1]);
    for (const Node* node : band.products) {
      const Dims& own = graph.type(node->operands[1]).dims;
      const Dims of_b = p.merged || p.grouping != HopperProblem::kNoGroups
                            ? Dims(own.begin(), own.end() - 2)
                            : batch;
      ASSIGN_OR_RETURN(const Matrices b,
                       MatricesOf(piece, node->operands[1], of_b, Product(of_b),
                                  false, wgrad));
      if (!p.b.empty() &&
          (b.along_depth != p.b[0].along_depth || b.batched != p.b[0].batched))
        return Decline(
            "needs the second operands of its products laid out alike");
      p.b.push_back(b);
    }
  }
  if (p.transposed) std::swap(p.a, p.b[0]);
  return CheckScales(p);
}

// A `NeighbourSums`. Any column stays within the staged row.
Lanes LoadStagedSums(Emitter& e, int product, const Affine& column) {
  e.RequireUniform(e.lanes() == 1 ||
                   (CodeWriter::LaneFactor(column) == 1 &&
                    CodeWriter::IsMultiple(column, e.lanes())));
  const Lanes sums = e.Accumulator(kF32, true, 0);
  e.Line("Unpack(Load<kLanes>(row + ", product,
         " * (kColumns / kProducts) + UInt(", e.Text(e.InLane({column}, 0)[0]),
         ") / kLanes * kLanes % (kColumns / kProducts)), ", sums.name, ");");
  return e.lanes() > 1 ? sums : Lanes{sums.name + "[0]"};
}

absl::Status ChooseLanes(const Piece& piece, HopperProblem& p) {
  Emitter pairs(piece, 1);
  p.WriteFinish(pairs, 2);
  if (pairs.scatters())
    return Decline("needs the tensors of its epilogue contiguous along a row");
  absl::Status refusal;
  // With 4, one atomic addition of a warp fills whole sectors.
  for (p.lanes = p.scatter ? 4 : 8; p.lanes >= 1; p.lanes /= 2) {
    if (std::ranges::any_of(p.columns,
                            [&](int64_t n) { return n % p.lanes != 0; }))
      continue;
    Emitter e(piece, 1);
    p.WriteFinish(e, p.lanes);
    refusal = e.Finish({}).status();
    if (refusal.ok()) break;
  }
  return refusal;
}

void ChooseShift(const Piece& piece, HopperProblem& p) {
  constexpr int64_t kLeastColumns = 256;
  const Graph& graph = piece.graph;
  const Port& output = graph.outputs()[0];
  if (p.lanes >= 4 || !p.has_plain_epilogue() || p.batches > 1 || p.rows == 1 ||
      p.transposed || p.columns[0] < kLeastColumns ||
      ByteWidth(graph.type(p.bands[0].results[0]).dtype) != 2)
    return;
  const std::optional<Dims> strides =
      ReshapeStrides(output.type.dims, output.strides, {p.rows, p.columns[0]});
  if (!strides || strides->back() != 1) return;
  p.shifted_pitch = strides->front();
  Emitter e(piece, 1);
  p.WriteFinishShifted(e);
  if (!e.Finish({}).ok()) p.shifted_pitch = 0;
}

void FindPrefetched(const Piece& piece, HopperProblem& p) {
  if (p.bands.size() > 1 || p.transposed) return;
  const Dims& dims = p.bands[0].dims;
  for (int operand = 0; operand < std::ssize(piece.graph.inputs()); ++operand) {
    const Port& port = piece.port(operand);
    const int64_t bits = BitWidth(port.type.dtype);
    if (port.type.elements() != Product(dims) || port.type.dims.empty() ||
        port.type.dims.back() != dims.back() || operand == p.a.operand ||
        std::ranges::count(p.b, operand, &Matrices::operand) > 0 || bits < 8 ||
        piece.alignments[operand] < kFullAlignment)
      continue;
    const auto strides = ReshapeStrides(port.type.dims, port.strides, dims);
    const auto fills_words = [&](int64_t n) { return n * bits % 128 == 0; };
    if (strides && strides->back() == 1 && fills_words(dims.back()) &&
        std::all_of(strides->begin(), strides->end() - 1, fills_words))
      p.prefetched[operand] = *strides;
  }
}

bool IsColumnMajor(const Port& port, const Dims& dims) {
  return port.type.dims == dims && dims.back() > 1 &&
         port.strides.end()[-2] == 1;
}

}  // namespace

bool SuitsHopper(const Graph& graph, const Node& node) {
  const bool wgrad = node.op.As<GroupedMatmulWgradOp>() != nullptr;
  if (!wgrad && !node.op.As<MatmulOp>() && !node.op.As<GroupedMatmulOp>())
    return false;
  const DType dtype = graph.type(node.operands[0]).dtype;
  return dtype == kBF16 || dtype == kF16 || (IsFp8(dtype) && !wgrad);
}

bool ScalesBlocks(const Graph& graph, const Node& node) {
  if (node.op.As<TransposeOp>()) {
    const Node* const before = graph.producer(node.operands[0]);
    return before != nullptr && ScalesBlocks(graph, *before);
  }
  const auto* const op = node.op.As<BlockDequantizeOp>();
  return op != nullptr && !op->tiled &&
         IsFp8(graph.type(node.operands[0]).dtype) &&
         std::ranges::count(op->block, kScaledBlock) > 0;
}

std::optional<Dims> StridesForHopper(const LayoutQuery& query) {
  if (!SuitsHopper(query.graph, query.node) || query.operand > 1)
    return std::nullopt;
  if (query.node.op.As<MatmulOp>()) return StridesForAlignedProduct(query);
  const TensorType& type = query.graph.type(query.value);
  const bool wgrad = query.node.op.As<GroupedMatmulWgradOp>() != nullptr;
  if (query.operand == kNone)
    return wgrad ? std::nullopt : std::optional(RowMajorStrides(type.dims));
  // Unlike cuDNN, it takes weights of 16 bits along either axis.
  const int rank = type.rank();
  const bool either = !wgrad && query.operand == 1 && !IsFp8(type.dtype);
  const bool along_rows =
      either ? query.strides.back() == 1 : query.operand == 0 || wgrad;
  return StridesOfAlignedLines(type, query.strides,
                               along_rows ? rank - 1 : rank - 2);
}

absl::StatusOr<HopperProblem> HopperProblem::Of(const Piece& piece) {
  const Graph& graph = piece.graph;
  const Node& head = piece.Head();
  if (!SuitsHopper(graph, head))
    return Decline("takes products of bf16, f16 and FP8");
  HopperProblem p;
  ASSIGN_OR_RETURN(const auto others, ReadEpilogue(piece, p));
  ASSIGN_OR_RETURN(p.bands, BandsOf(piece, others));
  if (!p.reductions.empty() &&
      (p.bands.size() > 1 || p.reductions.nodes().size() > kMostReductions))
    return Decline("fuses up to %d reductions, after one product or a pair",
                   kMostReductions);
  if (!head.op.As<MatmulOp>()) {
    p.grouping = head.op.As<GroupedMatmulOp>() ? kGroupedRows : kGroupedDepth;
    p.groups = graph.type(head.operands[2]).elements();
  }
  p.transposed = p.grouping != kGroupedRows && p.reductions.empty() &&
                 p.rotated_columns == 1 && p.bands.size() == 1 &&
                 p.products() == 1 &&
                 IsColumnMajor(graph.outputs()[0], p.bands[0].dims);
  HopperProblem tall = p;
  tall.merged = p.grouping == kNoGroups && !p.transposed &&
                IsOneMatrix(graph.type(head.operands[1]));
  if (tall.merged && ReadOperands(piece, tall).ok()) {
    p = std::move(tall);
  } else {
    RETURN_IF_ERROR(ReadOperands(piece, p));
  }
  if (const Node* const node = graph.producer(head.operands[0]);
      node != nullptr && GathersRows(graph, head, *node))
    p.gather = node;
  RETURN_IF_ERROR(CheckRouting(piece, p));
  const int64_t columns = std::reduce(p.columns.begin(), p.columns.end());
  if (std::max({p.rows, columns, p.depth, p.groups}) > kLongestAxis ||
      static_cast<double>(p.batches * (p.rows + kStripLines * p.groups)) *
              static_cast<double>(columns + kStripLines) >
          kMostResults)
    return Decline("takes sizes up to 2^30, and up to 2^36 results");
  RETURN_IF_ERROR(ChooseLanes(piece, p));
  for (const Parts& parts :
       p.reductions.Place(graph, 0, [](ResultFor) { return 1; })) {
    RETURN_IF_ERROR(EmitCombineParts(piece, parts).status());
  }
  ChooseShift(piece, p);
  FindPrefetched(piece, p);
  return p;
}

Index HopperProblem::Locate(Emitter& e, const Band& band,
                            const Index& at) const {
  const Dims& dims = band.dims;
  if (merged)
    return Joined(e.Split(at[1], {dims.begin(), dims.end() - 1}), {at[2]});
  return Joined(e.Split(at[0], {dims.begin(), dims.end() - 2}),
                transposed ? Index{at[2], at[1]} : Index{at[1], at[2]});
}

void HopperProblem::WriteFinish(Emitter& e, int finish_lanes) const {
  const std::string parameters = absl::StrCat(
      EpilogueReductions::Parameters(finish_lanes), ", const Staged* row");
  for (int n = 0; n < std::ssize(bands); ++n) {
    FinishMethod(
        e,
        {"Finish",
         Tag(n),
         {batches, rows, columns[n]},
         finish_lanes,
         parameters},
        bands[n].results,
        [&](const Index& at) { return Locate(e, bands[n], at); },
        [&](const FollowerIndices& indices) {
          reductions.Accumulate(e, indices);
          if (scatter != nullptr) AddToScatter(e, *scatter, indices);
        },
        LoadStagedSums);
  }
}

void HopperProblem::WriteFinishShifted(Emitter& e) const {
  constexpr int kLanes = 8;
  FinishMethod(e,
               {.name = "FinishShifted",
                .extents = {rows, rows * shifted_pitch},
                .lanes = kLanes},
               bands[0].results, [&](const Index& at) {
                 const Affine column =
                     e.Remainder(e.InLane(at, 0)[1], shifted_pitch, at[0],
                                 columns[0] - kLanes + 1);
                 return Locate(e, bands[0], {0, at[0], column + e.lane()});
               });
}

}  // namespace sednn::gpu::products
