#include "cuda/codegen/emitter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_join.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// 32-bit indices are much faster. The margin covers the threads past the end.
bool NeedsWideIndices(const Piece& piece) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (1 << 20);
  for (const Port& port : piece.graph.ports()) {
    if (port.bytes() * 8 / BitWidth(port.type.dtype) > kLimit) return true;
  }
  for (const Node& node : piece.graph.nodes()) {
    for (const Attribute& attribute : node.op.attributes()) {
      const Dims* list = std::get_if<Dims>(&attribute.value);
      if (list != nullptr && !list->empty() &&
          node.op.kind() == OpKind::kAnchor &&
          std::ranges::max(*list) > (1 << 16)) {
        return true;  // A padding or a stride beyond any margin.
      }
    }
  }
  return std::ranges::any_of(piece.graph.values(), [](const ValueInfo& value) {
    return value.type.elements() > kLimit;
  });
}

// It always loads, from within x, so that equal lookups become one.
Lanes Lookup(Emitter& e, const Node& node, const Index& index) {
  const TensorType& x = e.graph().type(node.operands[0]);
  std::string inside = "true";
  Index at;
  for (const int64_t size : x.dims) {
    const ValueId id = node.operands[at.size() + 1];
    const TensorType& type = e.graph().type(id);
    const Lanes given = e.Evaluate(id, Broadcasted(index, type.dims));
    e.RequireUniform(!given.varies);
    const std::string whole =
        IsFloat(type.dtype) ? absl::StrCat("Nearest(floor(", given.name, "))")
                            : given.name;
    const std::string within =
        absl::StrCat("U(", whole, ") < U(", e.Size(size), ")");
    at.push_back(e.Declare(absl::StrCat(within, " ? ", whole, " : 0"), size));
    absl::StrAppend(&inside, " && ", within);
  }
  const Lanes element = e.Evaluate(node.operands[0], at);
  const Lanes result = e.Accumulator(x.dtype, false, 0);
  e.Assign(result, absl::StrCat(inside, " ? ", element.name, " : 0"));
  return result;
}

}  // namespace

std::string_view StoredType(DType dtype) {
  return dtype == kBool ? "boolean" : NameOf(dtype);
}

bool Varies(const Index& index) {
  return std::ranges::any_of(index, CodeWriter::LaneFactor);
}

std::string_view ComputeType(DType dtype) {
  return NameOf(AccumulatorType(dtype));
}

std::string Literal(Number number, DType dtype) {
  // Unsigned, since C++ has no literal for the least integer.
  if (const auto integer = number.long_integer(); integer && !IsFloat(dtype))
    return absl::StrCat("i64(", static_cast<uint64_t>(*integer), "ull)");
  const double value = number.real();
  if (std::isfinite(value)) {
    return absl::StrCat(ComputeType(dtype), "(",
                        absl::StrFormat("%#.17g", value), ")");
  }
  return absl::StrCat(ComputeType(dtype), "(__longlong_as_double(",
                      std::bit_cast<int64_t>(value), "ll))");
}

Index Broadcasted(const Index& index, const Dims& operand) {
  Index result(index.end() - std::ssize(operand), index.end());
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) result[axis] = 0;
  }
  return result;
}

Emitter::Emitter(const Piece& piece, int lanes)
    : CodeWriter(lanes, piece.dynamic_shapes, NeedsWideIndices(piece)),
      piece_(piece) {}

std::string Emitter::Function(const Formula& formula) {
  const auto [known, fresh] = functions_.try_emplace(formula.text());
  if (fresh) known->second = NewName("Formula");
  return known->second;
}

std::string Emitter::Combiner(const Reducer& reducer) {
  Include("reduce.cuh");
  return absl::StrCat("[](auto a, auto b) { return ", Function(reducer.combine),
                      "(a, b); }");
}

void Emitter::Assign(const Lanes& to, std::string_view expression) {
  Line(to.varies ? "EACH_LANE " : "", to.at_lane(), " = ", expression, ";");
}

Lanes Emitter::Define(DType dtype, bool varies, std::string_view expression) {
  const Lanes lanes = {NewName("v"), varies};
  Line(ComputeType(dtype), " ", lanes.name, varies ? "[kLanes];" : ";");
  if (!expression.empty()) Assign(lanes, expression);
  return lanes;
}

Lanes Emitter::Accumulator(DType dtype, bool varies, Number initial) {
  return Define(dtype, varies, Literal(initial, dtype));
}

std::string Emitter::Reduced(const Reducer& reducer, DType dtype,
                             std::string_view total, int64_t count) {
  const std::string result =
      absl::StrCat(Function(reducer.finish), "(", total, ", ",
                   ComputeType(dtype), "(", Size(count), "))");
  return IsFloat(dtype)
             ? result
             : absl::StrCat("Round<", StoredType(dtype), ">(", result, ")");
}

std::string Emitter::WideAddress(int operand, const Affine& offset) const {
  const int width = ByteWidth(piece_.port(operand).type.dtype);
  const int word = std::min(width * lanes(), kFullAlignment);
  if (IsPacked(piece_.port(operand).type.dtype) || LaneFactor(offset) != 1 ||
      piece_.alignments[operand] < word || !IsMultiple(offset, word / width)) {
    return "";
  }
  return absl::StrCat("p", operand, " + (", Masked(offset + lane() * -1), ")");
}

Affine Emitter::OffsetIn(const Port& port, const Index& index) {
  const Affine offset = Rejoined(Offset(index, port.strides));
  scatters_ |= LaneFactor(offset) > 1 && port.type.elements() >= kLargeTensor;
  return offset;
}

std::string Emitter::Masked(const Affine& offset) const {
  return mask_.empty() ? Text(offset)
                       : absl::StrCat(mask_, " ? ", Text(offset), " : 0");
}

Lanes Emitter::EvaluateWhere(std::string_view condition, ValueId id,
                             const Index& index) {
  const Lanes result = Define(graph().type(id).dtype, Varies(index), "");
  const std::string outer = mask_;
  absl::StrAppend(&mask_, outer.empty() ? "" : " && ", condition);
  Open("");  // So that the garbage is forgotten.
  Assign(result, Evaluate(id, index).at_lane());
  Close();
  mask_ = outer;
  return result;
}

// In a branch, each lane would load the whole vector.
std::optional<Lanes> Emitter::LoadInLane(int operand, const Affine& offset) {
  const Port& port = piece_.port(operand);
  const Affine first = offset + -own_lane_;
  if (depth() != lane_depth_ || first.terms.empty() ||
      !IsMultiple(first, lanes()) ||
      port.bytes() % BytesOf(port.type.dtype, lanes()) != 0)
    return std::nullopt;
  const int key = -1 - operand;  // No value has it.
  if (Recall(key, {first}) == nullptr) {
    const std::string address = WideAddress(operand, first + lane());
    if (address.empty()) return std::nullopt;
    const Lanes all = Define(port.type.dtype, true, "");
    Line("Unpack(Load<kLanes>(", address, "), ", all.name, ");");
    Remember(key, {first}, all);
  }
  return Lanes{absl::StrCat(Recall(key, {first})->name, "[", own_lane_, "]")};
}

Lanes Emitter::Load(int operand, const Index& index) {
  const Port& port = piece_.port(operand);
  if (port.role == Role::kScalar) {
    return Define(port.type.dtype, false,
                  absl::StrCat("Widen(p", operand, ")"));
  }
  const Affine offset = OffsetIn(port, index);
  if (const std::optional<Lanes> element = LoadInLane(operand, offset))
    return *element;
  if (const std::string address = WideAddress(operand, offset);
      !address.empty()) {
    const Lanes lanes = Define(port.type.dtype, true, "");
    Line("Unpack(Load<kLanes>(", address, "), ", lanes.name, ");");
    return lanes;
  }
  return Define(port.type.dtype, LaneFactor(offset) != 0,
                absl::StrCat("Get(p", operand, ", ", Masked(offset), ")"));
}

std::string Emitter::AddressOf(ValueId id, const Index& index) {
  if (graph().producer(id) != nullptr) return "";
  const int operand = piece_.OperandOf(id);
  return WideAddress(operand, OffsetIn(piece_.port(operand), index));
}

std::string Emitter::Packed(ValueId id, const Index& index) {
  if (const std::string address = AddressOf(id, index); !address.empty())
    return absl::StrCat("Load<kLanes>(", address, ")");
  const DType dtype = graph().type(id).dtype;
  const Lanes lanes = Define(dtype, true, Evaluate(id, index).at_lane());
  return absl::StrCat("Pack<", StoredType(dtype), ">(", lanes.name, ")");
}

Lanes Emitter::EvaluateEachLane(ValueId id, IndexOfLane index) {
  const Lanes result = Define(graph().type(id).dtype, true, "");
  lane_depth_ = depth();
  for (own_lane_ = 0; own_lane_ < lanes(); ++own_lane_) {
    const Lanes value = Evaluate(id, index(own_lane_));
    Line(result.name, "[", own_lane_, "] = ", value.name, ";");
  }
  lane_depth_ = 0;
  return result;
}

Lanes Emitter::EvaluateAnyLanes(ValueId id, const Index& index) {
  Emitter trial = *this;
  trial.Evaluate(id, index);
  if (!trial.lanes_diverge()) return Evaluate(id, index);
  return EvaluateEachLane(id, [&](int l) { return InLane(index, l); });
}

void Emitter::StoreEachLane(const Port& output, IndexOfLane index,
                            const Lanes& value) {
  std::vector<Affine> offsets;
  bool neighbours = true;
  for (int l = 0; l < lanes(); ++l) {
    offsets.push_back(OffsetIn(output, index(l)));
    neighbours &= offsets[l] == offsets[0] + l;
  }
  if (neighbours) return StoreAt(output, offsets[0] + lane(), value);
  for (int l = 0; l < lanes(); ++l)
    StoreAt(output, offsets[l], {absl::StrCat(value.name, "[", l, "]")});
}

void Emitter::Store(const Port& output, const Index& index,
                    const Lanes& value) {
  StoreAt(output, OffsetIn(output, index), value);
}

void Emitter::StoreAt(const Port& output, const Affine& offset,
                      const Lanes& value) {
  const auto operand = static_cast<int>(std::ssize(graph().inputs()) +
                                        (&output - graph().outputs().data()));
  const DType dtype = output.type.dtype;
  const std::string address = WideAddress(operand, offset);
  const int per_byte = 8 / BitWidth(dtype);
  const bool whole_bytes = per_byte > 1 && lanes() >= per_byte &&
                           LaneFactor(offset) == 1 &&
                           IsMultiple(offset, per_byte);
  if (address.empty() && !whole_bytes) {
    return Line(LaneFactor(offset) != 0 ? "EACH_LANE " : "", "Put(p", operand,
                ", ", Text(offset), ", ", value.at_lane(), ");");
  }
  const Lanes lanes = value.varies ? value : Define(dtype, true, value.name);
  if (whole_bytes) {
    Line("StoreBits(p", operand, ", ", Text(offset + lane() * -1), ", ",
         lanes.name, ");");
  } else {
    Line("Store(", address, ", ", lanes.name, ");");
  }
}

std::string Emitter::InWorkspace(DType dtype, const Stash& stash,
                                 const Index& index) const {
  const std::string word = Size(stash.word);
  return absl::StrCat("reinterpret_cast<", ComputeType(dtype),
                      "*>(reinterpret_cast<U*>(scratch) + ", word, ")[",
                      Masked(Offset(index, stash.strides)), "]");
}

Index Emitter::Reshaped(const Index& index, const Dims& from, const Dims& to) {
  return from == to ? index : Split(Offset(index, RowMajorStrides(from)), to);
}

Lanes Emitter::Pointwise(const Node& node, const PointwiseOp& op,
                         const Index& index) {
  const DType data = graph().type(node.operands.back()).dtype;
  const DType result = graph().type(node.results[0]).dtype;
  const bool divides = node.op.name() == "div" || node.op.name() == "mod";
  bool varies = false;
  std::vector<std::string> arguments;
  for (const ValueId id : node.operands) {
    // An integer division by a parameter would be many times slower.
    const Node* const source = graph().producer(id);
    const ConstantOp* const divisor =
        divides && arguments.size() == 1 && source != nullptr
            ? source->op.As<ConstantOp>()
            : nullptr;
    const Lanes operand =
        divisor != nullptr && !IsFloat(data)
            ? Lanes{Literal(divisor->value, data)}
            : Evaluate(id, Broadcasted(index, graph().type(id).dims));
    varies |= operand.varies;
    arguments.push_back(operand.at_lane());
  }
  if (IsFloat(data) && !op.mode->parameters.empty()) {
    arguments.resize(3, "0");
    for (const double p : op.parameters) arguments.push_back(Literal(p, data));
  }
  std::string call =
      absl::StrCat(Function(op.FormulaFor(data)), "<", ComputeType(data), ">(",
                   absl::StrJoin(arguments, ", "), ")");
  if (!IsFloat(result)) {
    call = absl::StrCat("Round<", StoredType(result), ">(", call, ")");
  }
  return Define(result, varies, call);
}

Index Emitter::BeforeView(const Node& view, Index index) {
  const Dims& dims = graph().type(view.operands[0]).dims;
  if (const auto* transpose = view.op.As<TransposeOp>()) {
    index = Permute(index, InversePermutation(transpose->order));
  } else if (const auto* slice = view.op.As<SliceOp>()) {
    for (size_t i = 0; i < index.size(); ++i) {
      index[i] = index[i] * slice->step[i] + slice->start[i];
    }
  } else if (const auto* reshape = view.op.As<ReshapeOp>()) {
    index = Reshaped(index, reshape->dims, dims);
  }
  return Broadcasted(index, dims);
}

Lanes Emitter::Concatenate(const Node& node, int64_t axis, const Index& index) {
  const Lanes result =
      Accumulator(graph().type(node.results[0]).dtype, Varies(index), 0);
  // A warp takes both halves of a row anyway, so a branch would save nothing.
  const bool branches =
      node.operands.size() != 2 || LaneFactor(index[axis]) == 0;
  int64_t start = 0;
  for (const ValueId part : node.operands) {
    const Dims& dims = graph().type(part).dims;
    Index inner = index;
    inner[axis] = index[axis] + -start;
    const std::string inside = Within(inner[axis], 0, dims[axis]);
    inner = Broadcasted(inner, dims);
    if (branches) {
      Open(absl::StrCat("if (", inside, ")"));
      Assign(result, Evaluate(part, inner).at_lane());
      Close();
    } else {
      const Lanes value = EvaluateWhere(inside, part, inner);
      Assign(result, absl::StrCat(inside, " ? ", value.at_lane(), " : ",
                                  result.at_lane()));
    }
    start += dims[axis];
  }
  return result;
}

Lanes Emitter::Pad(const Node& node, const PadOp& op, Index index) {
  const TensorType& x = graph().type(node.operands[0]);
  const Lanes result = Accumulator(x.dtype, Varies(index), op.value);
  std::vector<std::string> inside = {"true"};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (op.before[axis] == 0 && op.after[axis] == 0) continue;
    index[axis] = index[axis] + -op.before[axis];
    inside.push_back(Within(index[axis], 0, x.dims[axis]));
  }
  Open(absl::StrCat("if (", absl::StrJoin(inside, " && "), ")"));
  Assign(result,
         Evaluate(node.operands[0], Broadcasted(index, x.dims)).at_lane());
  Close();
  return result;
}

Lanes Emitter::Gather(const Node& node, int64_t axis, Index index) {
  const TensorType& x = graph().type(node.operands[0]);
  const Lanes result = Accumulator(x.dtype, Varies(index), 0);
  const auto first = index.begin() + axis;
  const auto last = first + graph().type(node.operands[1]).rank();
  const Lanes chosen = Evaluate(node.operands[1], {first, last});
  RequireUniform(!chosen.varies);
  Open(absl::StrCat("if (U(", chosen.name, ") < ", Size(x.dims[axis]), ")"));
  index.insert(index.erase(first, last), Declare(chosen.name, x.dims[axis]));
  Assign(result, Evaluate(node.operands[0], index).at_lane());
  Close();
  return result;
}

// One thread loops over all the terms. The row scheme does better.
Lanes Emitter::Reduce(const Node& node, const ReduceOp& op, Index index) {
  // A reshape on the way here may have taken apart the row that it has reduced.
  Index whole = index;
  for (Affine& at : whole) at = Rejoined(at);
  if (const Lanes* known = Recall(node.results[0], whole)) return *known;
  if (!reduces_serially_)
    status_.Update(Decline("needs the result of another row's reduction"));

  const TensorType& x = graph().type(node.operands[0]);
  const Reducer& reducer = op.mode->For(x.dtype);
  const Lanes total = Accumulator(x.dtype, Varies(index), reducer.identity);
  const Dims sizes = Permute(x.dims, op.axes);
  const Index inner = Split(OpenLoop(Product(sizes)), sizes);
  for (size_t i = 0; i < inner.size(); ++i) {
    if (!op.keep_dims) index.emplace(index.begin() + op.axes[i]);
    index[op.axes[i]] = inner[i];
  }
  const Lanes term = Evaluate(node.operands[0], index);
  Assign(total,
         absl::StrCat(Function(reducer.combine), "(", total.at_lane(), ", ",
                      Function(reducer.map), "(", term.at_lane(), "))"));
  Close();
  Assign(total, Reduced(reducer, x.dtype, total.at_lane(), Product(sizes)));
  return total;
}

Lanes Emitter::Compute(ValueId id, const Index& index) {
  const Node* node = graph().producer(id);
  if (node == nullptr) return Load(piece_.OperandOf(id), index);
  const Op& op = node->op;
  const DType dtype = graph().type(id).dtype;
  if (stashes_.contains(id))
    return Define(dtype, Varies(index),
                  InWorkspace(dtype, stashes_.at(id), index));
  const auto rounded = [&](std::string_view value) {
    return absl::StrCat("Round<", StoredType(dtype), ">(", value, ")");
  };
  if (op.kind() == OpKind::kView)
    return Evaluate(node->operands[0], BeforeView(*node, index));
  if (const auto* constant = op.As<ConstantOp>()) {
    const double value = constant->value.real();
    // A whole number may be a size, as attention's lengths and a mean's count
    // are. A float 0 may have a sign.
    if (piece_.dynamic_shapes && std::abs(value) <= INT32_MAX &&
        (!IsFloat(dtype) || (value > 0 && value == std::floor(value)))) {
      return {absl::StrCat(ComputeType(dtype), "(",
                           Text(static_cast<int64_t>(value)), ")")};
    }
    return {Literal(constant->value, dtype)};
  }
  if (const auto* iota = op.As<IotaOp>()) {
    const Affine& at = index[iota->axis];
    return Define(dtype, LaneFactor(at) != 0,
                  rounded(absl::StrCat("i64(", Text(at), ")")));
  }
  if (op.As<ConvertOp>()) {
    const Lanes x = Evaluate(node->operands[0], index);
    return Define(dtype, x.varies, rounded(x.at_lane()));
  }
  if (const auto* o = op.As<PointwiseOp>()) return Pointwise(*node, *o, index);
  if (const auto* o = op.As<ConcatenateOp>()) {
    return Concatenate(*node, o->axis, index);
  }
  if (const auto* o = op.As<PadOp>()) return Pad(*node, *o, index);
  if (const auto* o = op.As<GatherOp>()) return Gather(*node, o->axis, index);
  if (op.As<LookupOp>()) return Lookup(*this, *node, index);
  if (const auto* o = op.As<ReduceOp>()) return Reduce(*node, *o, index);
  if (const auto* o = op.As<PoolOp>()) {
    const Lanes y = Pool(*node, *o, index);
    return id == node->results[0] ? y : *Recall(id, index);
  }
  if (const auto* o = op.As<PoolBackwardOp>())
    return PoolBackward(*node, *o, index);
  status_.Update(Decline("does not generate %s", op.name()));
  return {};
}

Lanes Emitter::Evaluate(ValueId id, const Index& index) {
  if (const Lanes* known = Recall(id, index)) return *known;
  const std::optional<Lanes> given =
      interceptor_ ? interceptor_(*this, id, index) : std::nullopt;
  Lanes lanes = given ? *given : Compute(id, index);
  Remember(id, index, lanes);
  return lanes;
}

}  // namespace sednn::gpu
