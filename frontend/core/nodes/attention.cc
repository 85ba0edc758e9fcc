#include "frontend/core/nodes/attention.h"

#include <set>

#include "absl/strings/match.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "frontend/core/nodes/block_scales.h"
#include "frontend/core/nodes/ragged.h"
#include "frontend/core/nodes/score_mod.h"
#include "support/math.h"

namespace sednn::frontend {
namespace {

constexpr const char* kPerQuery[] = {"q", "o", "do", "lse", "dq", "max", "sum"};
constexpr const char* kPerKey[] = {"k", "v", "dk", "dv"};
constexpr int64_t kMxBlock = 32;
constexpr int64_t kKeysPerMaskBit = 128;

class AttentionRule {
 public:
  AttentionRule(Translation& t, const NodeSpec& node)
      : t_(t),
        node_(node),
        is_backward_(node.kind.ends_with("backward")),
        is_mx_(absl::StrContains(node.kind, "mxfp8")),
        keywords_(node.attribute("options")) {}

  absl::Status Run();

 private:
  using Results = std::map<std::string, Value>;

  const Spec* Given(std::string_view role) const {
    return FindRole(node_.inputs, role);
  }
  const Spec* PageTable(const std::string& role) const {
    return Given(role + "_pages");
  }
  const RaggedSide& SideOf(std::string_view role) const {
    return std::ranges::count(kPerKey, role) > 0 ? keys_ : queries_;
  }

  absl::Status FindRowDims();
  absl::StatusOr<RaggedSide> AddSide(absl::Span<const char* const> roles,
                                     const std::string& name);
  absl::Status AddStorage();
  absl::Status AddScoreOptions();
  Value Bias(const Spec& spec);
  Value BlockMask(const Spec& spec);
  void AddDropout();
  Value Read(const std::string& role);
  std::vector<Operand> Typed(const std::vector<Value>& operands);
  std::vector<std::string> ResultNames(bool is_fp8) const;
  Value ResultFor(const std::string& role, const Results& results);
  void Write(const std::string& role, const Spec& spec, Value value);

  Translation& t_;
  const NodeSpec& node_;
  const bool is_backward_;
  const bool is_mx_;
  Keywords keywords_;
  // Of each tensor that has rows, as the client sees it.
  std::map<std::string, Dims> dims_;
  Dims scores_;
  Dims dbias_axes_;  // Those on which the op's dbias has yet to be summed.
  RaggedSide queries_;
  RaggedSide keys_;
  Value faulty_;
};

absl::Status AttentionRule::Run() {
  RETURN_IF_ERROR(FindRowDims());
  ASSIGN_OR_RETURN(queries_, AddSide(kPerQuery, "q"));
  ASSIGN_OR_RETURN(keys_, AddSide(kPerKey, "kv"));
  faulty_ = AnyFault(queries_, keys_);
  RETURN_IF_ERROR(AddStorage());
  RETURN_IF_ERROR(AddScoreOptions());
  AddDropout();
  std::vector<Operand> operands =
      Typed(is_backward_ ? std::vector{Read("do"), Read("q"), Read("k"),
                                       Read("v"), Read("o")}
                         : std::vector{Read("q"), Read("k"), Read("v")});
  if (is_backward_) {
    const Value lse = Read("lse");
    Dims dims = lse.dims();
    if (dims.size() > 3) dims.resize(3);
    operands.emplace_back(Reshaped(lse, dims));
  }
  const std::vector<std::string> names =
      ResultNames(IsFp8(operands[1].value.dtype()));
  const std::vector<Value> values =
      CallOp(t_.builder(), is_backward_ ? "attention_backward" : "attention",
             operands, keywords_);
  if (values.size() != names.size()) return Invalid("has unknown options");
  Results results;
  for (size_t i = 0; i < names.size(); ++i) results[names[i]] = values[i];
  for (const auto& [role, spec] : node_.outputs)
    Write(role, *spec, ResultFor(role, results));
  return absl::OkStatus();
}

absl::Status AttentionRule::FindRowDims() {
  for (const std::string role : {"q", "k", "v"}) {
    const Spec& spec = t_.Input(node_, role);
    const Dims dims = spec.dim.empty() ? t_.ValueOf(spec).dims() : spec.dim;
    if (dims.size() != 4)
      return Invalid("q, k and v must be [batch, heads, length, head size]");
    dims_[role] = dims_["d" + role] = dims;
  }
  Dims rows = dims_["q"];
  rows[3] = dims_["v"][3];
  RETURN_IF_ERROR(TensorType{kF32, rows}.Validate());
  dims_["o"] = dims_["do"] = rows;
  rows[3] = 1;
  dims_["lse"] = dims_["max"] = dims_["sum"] = rows;
  return absl::OkStatus();
}

absl::StatusOr<RaggedSide> AttentionRule::AddSide(
    absl::Span<const char* const> roles, const std::string& name) {
  RaggedSide::Members tensors;
  for (const char* role : roles) {
    const Spec* spec = FindRole(node_.outputs, role);
    if (spec == nullptr) spec = Given(role);
    if (spec != nullptr && PageTable(role) == nullptr)
      tensors.emplace_back(spec, spec->dim.empty() ? dims_[role] : spec->dim);
  }
  ASSIGN_OR_RETURN(
      RaggedSide side,
      RaggedSide::Create(t_, tensors, Given(name + "_lengths"),
                         IntegerOf(node_.attribute(name + "_tokens"))));
  keywords_.operands[name + "_lengths"] = side.lengths();
  if (const RaggedRows* packed = side.packed()) {
    keywords_.operands[name + "_offsets"] = packed->offsets();
    keywords_.attributes[name == "q" ? "max_queries" : "max_keys"] =
        packed->longest();
  }
  return side;
}

// Adds the page tables, and finds the dims of the scores.
absl::Status AttentionRule::AddStorage() {
  Dims capacities;
  for (const std::string role : {"k", "v"}) {
    const Spec* spec = PageTable(role);
    if (spec == nullptr) continue;
    Value table;
    if (spec->ragged_offset) {
      ASSIGN_OR_RETURN(const RaggedRows rows,
                       RaggedRows::Create(t_, *spec, spec->dim, std::nullopt));
      table = rows.Unpack(rows.Read());
    } else {
      table = t_.ValueOf(*spec);
    }
    RETURN_IF_ERROR(t_.status());
    table = Reshaped(table, {table.dims()[0], -1});
    RETURN_IF_ERROR(t_.status());
    keywords_.operands[role + "_pages"] = table;
    const TensorType slots = {kF32, {table.dims()[1], dims_[role][2]}};
    RETURN_IF_ERROR(slots.Validate());
    capacities.push_back(slots.elements());
  }
  scores_ = dims_["q"];
  int64_t& keys = scores_[3] = dims_[PageTable("k") ? "v" : "k"][2];
  if (keys_.packed()) keys = keys_.packed()->longest();
  if (capacities.size() < 2) return absl::OkStatus();
  keys = IntegerOf(node_.attribute("paged_keys")).value_or(0);
  for (const Spec* per_score :
       {Given("bias"), FindRole(node_.outputs, "rng_dump")}) {
    if (keys == 0 && per_score != nullptr && !per_score->dim.empty() &&
        per_score->dim.back() > 1) {
      keys = per_score->dim.back();
    }
  }
  if (keys == 0) keys = std::ranges::min(capacities);
  keywords_.attributes["max_keys"] = keys;
  return TensorType{kF32, {keys}}.Validate();
}

absl::Status AttentionRule::AddScoreOptions() {
  auto& operands = keywords_.operands;
  if (const Spec* spec = Given("scale")) operands["scale"] = t_.ScalarOf(*spec);
  if (const Spec* spec = Given("bias")) operands["bias"] = Bias(*spec);
  if (const Spec* spec = Given("sink"))
    operands["sink"] = Reshaped(t_.ValueOf(*spec), {-1});
  if (const Spec* spec = Given("block_mask"))
    operands["block_mask"] = BlockMask(*spec);
  if (!node_.body.empty())
    RETURN_IF_ERROR(TranslateScoreMod(t_, node_.body, scores_, keywords_));
  for (const auto& [role, spec] : node_.inputs) {
    if (!is_mx_ && absl::StrContains(role, "scale_"))
      operands[role] = t_.ScalarOf(*spec);
  }
  return absl::OkStatus();
}

// The op's dbias has the dims of its bias. The client's is the sum of the
// scores' gradients to dims of its own, so the bias is widened to cover those.
Value AttentionRule::Bias(const Spec& spec) {
  const Value bias = t_.ValueOf(spec);
  const Spec* gradient = FindRole(node_.outputs, "dbias");
  Dims dims = bias.dims();
  if (gradient == nullptr || gradient->dim.size() != dims.size()) return bias;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 1) dims[axis] = gradient->dim[axis];
    if (dims[axis] != 1 && gradient->dim[axis] == 1)
      dbias_axes_.push_back(axis);
  }
  // The terms of a sum are not rounded to 16 bits.
  const Value wide = dbias_axes_.empty()
                         ? bias
                         : Converted(bias, CommonFloat({bias.dtype(), kF32}));
  return dims == bias.dims() ? wide : Broadcast(wide, dims);
}

// Its bytes hold a bit for each block of keys.
Value AttentionRule::BlockMask(const Spec& spec) {
  Dims dims = spec.dim;
  Dims strides = spec.stride;
  if (dims.size() != 4 || strides.size() != 4 ||
      (strides[3] != 1 && dims[3] != 1)) {
    return t_.Fail(Decline("block_mask needs 4 dims, and a last stride of 1"));
  }
  t_.Note(spec, kU8, dims, strides);
  for (int64_t& stride : strides) stride *= 8;
  strides[3] = 1;
  dims[3] *= 8;
  const Value bits = t_.Read(spec, {kB1, dims, strides});
  dims[3] = CeilDiv(scores_[3], kKeysPerMaskBit);
  return Slice(bits, {.end = dims});
}

void AttentionRule::AddDropout() {
  const auto half = [&](std::string_view role) {
    return Reshaped(t_.ScalarOf(t_.Input(node_, role), kI64), {1});
  };
  if (Given("seed")) {
    keywords_.operands["state"] =
        Concatenate({half("seed"), half("offset")}, 0);
    // Files of release 0.1 name no generator, and keep their masks.
    keywords_.attributes.emplace("generator", std::string("philox"));
  }
  if (const Spec* mask = Given("keep")) {
    // Both are factors, so clients give them in either order.
    const Spec* boost = &t_.Input(node_, "boost");
    if (Product(boost->dim) != 1) std::swap(mask, boost);
    const Value keep = Converted(t_.ValueOf(*mask), kF32);
    keywords_.operands["keep"] = keep * t_.ScalarOf(*boost);
  }
}

Value AttentionRule::Read(const std::string& role) {
  const Spec& spec = t_.Input(node_, role);
  if (PageTable(role)) return t_.ValueOf(spec);
  const Value value = SideOf(role).Read(spec);
  if (!is_mx_ || (role != "q" && role != "k" && role != "v")) return value;
  if (SideOf(role).packed())
    return t_.Fail(Decline("block-scaled tensors cannot be ragged"));
  const bool along_keys = role == "v" && !is_backward_;
  // bf16 holds every FP8 number times a power of two.
  return DequantizeBlocks(t_, value, t_.Input(node_, "descale_" + role),
                          along_keys ? Dims{kMxBlock, 1} : Dims{1, kMxBlock},
                          kBF16);
}

// In types that the op takes, and that lose nothing of its results.
std::vector<Operand> AttentionRule::Typed(const std::vector<Value>& operands) {
  const DType of_q = operands[is_backward_ ? 1 : 0].dtype();
  std::set<DType> wanted;
  std::vector<DType> dtypes;
  for (const char* role : {"o", "dq", "dk", "dv"}) {
    const Spec* spec = FindRole(node_.outputs, role);
    if (spec == nullptr) continue;
    const DType dtype = t_.TypeOf(*spec, of_q);
    wanted.insert(dtype);
    // A virtual FLOAT result is no reason to leave the tensor cores' types.
    if (!spec->is_virtual && !is_mx_) dtypes.push_back(dtype);
  }
  std::vector<Operand> typed(operands.begin(), operands.end());
  if (IsFp8(of_q)) {
    const DType only = wanted.size() == 1 ? *wanted.begin() : kF32;
    keywords_.attributes["type"] = IsFp8(only) || IsHalf(only) ? only : kF32;
    return typed;
  }
  for (const Value x : operands) dtypes.push_back(x.dtype());
  for (Operand& x : typed) x = Converted(x.value, t_.FloatType(node_, dtypes));
  return typed;
}

std::vector<std::string> AttentionRule::ResultNames(bool is_fp8) const {
  std::vector<std::string> names;
  const auto add = [&](bool applies, std::initializer_list<const char*> more) {
    if (applies) names.insert(names.end(), more.begin(), more.end());
  };
  if (is_backward_) {
    add(true, {"dq", "dk", "dv"});
    add(Given("bias") != nullptr, {"dbias"});
    add(Given("sink") != nullptr, {"dsink"});
    add(is_fp8, {"amax_dq", "amax_dk", "amax_dv", "amax_dp"});
  } else {
    add(true, {"o", "lse"});
    add(is_fp8, {"amax_s", "amax_o"});
    add(Given("seed") != nullptr, {"next_state", "keep"});
    add(true, {"max", "sum"});
  }
  return names;
}

Value AttentionRule::ResultFor(const std::string& role,
                               const Results& results) {
  if (role == "rng_dump" && Given("seed")) {
    const Json& dropout = Member(node_.attribute("options"), "dropout");
    Keywords draw;
    draw.attributes = {{"probability", 1 - RealOf(dropout).value_or(0)},
                       {"dims", scores_},
                       {"generator", keywords_.attributes["generator"]}};
    return CallOp(t_.builder(), "random_bernoulli",
                  {keywords_.operands["state"]}, draw)[0];
  }
  constexpr std::string_view kAmax = "amax_";
  const bool reduces = is_mx_ && role.starts_with(kAmax);
  const auto found = results.find(role.substr(reduces ? kAmax.size() : 0));
  if (found == results.end())
    return t_.Fail(Invalid("operands of these types give no %s", role));
  if (role == "dbias" && !dbias_axes_.empty())
    return ReduceSum(found->second, {.axes = dbias_axes_, .keep_dims = true});
  return reduces ? ReduceAmax(found->second, {.axes = {0, 1, 2, 3}})
                 : found->second;
}

void AttentionRule::Write(const std::string& role, const Spec& spec,
                          Value value) {
  Dims dims = value.dims();
  if (dims_.contains(role)) {
    dims.resize(4, 1);
    SideOf(role).Write(spec, Reshaped(value, dims), faulty_);
    return;
  }
  if (dims.empty()) dims = {1, 1, 1, 1};
  if (role == "dsink") dims = {1, -1, 1, 1};
  if (role != "rng_dump") value = Spoiled(value, faulty_);
  t_.Define(spec, Reshaped(value, dims), RowMajor);
}

absl::Status TranslateAttention(Translation& t, const NodeSpec& node) {
  return AttentionRule(t, node).Run();
}

}  // namespace

std::vector<NodeKind> AttentionKinds() {
  const auto kind = [](std::string_view name, std::string_view tag) {
    return NodeKind{name, RecordAttention, TranslateAttention, tag};
  };
  return {kind("sdpa", "SDPA"),
          kind("sdpa_backward", "SDPA_BWD"),
          kind("sdpa_fp8", "SDPA_FP8_FWD"),
          kind("sdpa_fp8_backward", "SDPA_FP8_BWD"),
          kind("sdpa_mxfp8", "SDPA_MXFP8_FWD"),
          kind("sdpa_mxfp8_backward", "SDPA_MXFP8_BWD")};
}

}  // namespace sednn::frontend
