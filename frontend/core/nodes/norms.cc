// Norms. Their parameters and statistics have the input's rank, unlike sednn's.
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/norm/peer_batch_norm.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

// The buffer of a lone GPU has nothing to exchange.
void RecordPeers(Recording& r) {
  const std::vector<TensorPtr> peers = r.Tensors("peer_stats");
  const auto& roles = PeerBatchNormOp::kPeers;
  if (peers.size() > roles.size()) {
    r.Fail(Decline("takes peer_stats of up to %d GPUs", roles.size()));
  } else if (peers.size() > 1) {
    for (size_t n = 0; n < peers.size(); ++n)
      r.node.inputs.emplace_back(roles[n], peers[n]);
  }
}

void RecordNorm(Recording& r) {
  const auto phase = r.Choice<fe::NormFwdPhase_t>("norm_forward_phase");
  if (phase == fe::NormFwdPhase_t::NOT_SET || !r.Has("epsilon"))
    r.Fail(Invalid("needs a norm_forward_phase and an epsilon"));
  r.Input("X", "input");
  r.Input("scale", "scale");
  r.Input("epsilon", "epsilon");
  r.OptionalInput("bias", "bias");
  r.Result("Y");
  const bool is_training = phase == fe::NormFwdPhase_t::TRAINING;
  if (r.node.kind != "rmsnorm") r.Result("MEAN", is_training);
  r.Result("INV_VARIANCE", is_training);
}

// The inputs and results that a batch norm and `bn_finalize` end with.
void RecordBatchStatistics(Recording& r) {
  r.Input("scale", "scale");
  r.Input("bias", "bias");
  r.Input("epsilon", "epsilon");
  const bool runs = r.Has("in_running_mean") || r.Has("in_running_var");
  if (runs) {
    r.Input("running_mean", "in_running_mean");
    r.Input("running_variance", "in_running_var");
    r.Input("momentum", "momentum");
  }
  r.Result("MEAN");
  r.Result("INV_VARIANCE");
  r.Result("NEXT_RUNNING_MEAN", runs);
  r.Result("NEXT_RUNNING_VAR", runs);
}

void RecordBatchNorm(Recording& r) {
  r.Input("X", "input");
  r.Result("Y");
  RecordBatchStatistics(r);
  RecordPeers(r);
}

void RecordFinalize(Recording& r) {
  r.Input("sum", "sum");
  r.Input("sq_sum", "sq_sum");
  const TensorPtr count = r.Tensor("accum_count");
  if (const auto number = count ? NumberOf(*count) : std::nullopt) {
    r.node.attributes["count"] = number->integer();
  } else {
    r.Fail(Decline("accum_count must be a tensor that was made from a number"));
  }
  r.Result("EQ_SCALE");
  r.Result("EQ_BIAS");
  RecordBatchStatistics(r);
}

void RecordInference(Recording& r) {
  r.Input("X", "input");
  r.Input("scale", "scale");
  r.Input("bias", "bias");
  r.Input("MEAN", "mean");
  r.Input("INV_VARIANCE", "inv_variance");
  r.Result("Y");
}

void RecordGenstats(Recording& r) {
  r.Input("X", "input");
  for (const char* role : {"sum", "sq_sum"})
    r.Result(role)->set_name(absl::StrCat(r.node.name, "_", role, "_output"));
}

void RecordNormBackward(Recording& r) {
  const bool is_rms = r.node.kind == "rmsnorm_backward";
  r.Input("DY", "grad");
  r.Input("X", "input");
  r.Input("scale", "scale");
  if (!is_rms) r.Input("MEAN", "mean");
  r.Input("INV_VARIANCE", "inv_variance");
  if (r.node.kind == "dbn_weight") {
    for (const char* role :
         {"DSCALE", "DBIAS", "EQ_SCALE_DY", "EQ_SCALE_X", "EQ_BIAS"}) {
      r.Result(role);
    }
    return;
  }
  RecordPeers(r);
  r.Result("DX");
  r.Result(is_rms ? "Dscale" : "DSCALE");
  r.Result(is_rms ? "Dbias" : "DBIAS", !is_rms || r.Flag("has_dbias"));
}

// sednn's op for a node, such as "rms_norm_backward".
std::string NormOpOf(std::string kind) {
  kind.insert(kind.find("norm"), "_");
  return kind.starts_with("ada") ? "adaptive_" + kind.substr(3) : kind;
}

// Calls that op, or if the node has peers, the one that takes them.
std::vector<Value> CallNorm(Translation& t, const NodeSpec& node,
                            const std::vector<Operand>& operands,
                            Keywords keywords = {}) {
  std::string name = NormOpOf(node.kind);
  if (FindRole(node.inputs, PeerBatchNormOp::kPeers[0]))
    name.insert(0, "peer_");
  for (const std::string_view role : PeerBatchNormOp::kPeers) {
    if (FindRole(node.inputs, role))
      keywords.operands[std::string(role)] = t.ValueOf(node, role);
  }
  return CallOp(t.builder(), name, operands, keywords);
}

// How a node's tensors look to sednn's op.
struct NormForm {
  Dims order;  // Of the input's axes.
  Dims parameters;
  Dims statistics;
  Dims node_statistics;  // As the node gives them.
};

absl::StatusOr<NormForm> NormFormOf(std::string_view kind, const Dims& x,
                                    Dims scale) {
  const int rank = std::ssize(x);
  if (rank < 2)
    return Invalid("the input needs two axes or more, got %s", ToString(x));
  const Dims axes = RowMajorOrder(rank);
  Dims kept(rank, 1);
  if (kind.starts_with("instancenorm")) {
    std::copy_n(x.begin(), 2, kept.begin());
    return NormForm{axes, {x[1]}, {x[0], x[1]}, kept};
  }
  if (kind.starts_with("batchnorm") || kind == "dbn_weight") {
    kept[1] = x[1];
    return NormForm{axes, {x[1]}, {x[1]}, kept};
  }
  if (scale.size() < x.size()) scale = DimsAtRank(scale, rank);
  if (!std::ranges::equal(scale, x, [](int64_t s, int64_t size) {
        return s == 1 || s == size;
      })) {
    return Invalid("scale %s must broadcast to the input %s", ToString(scale),
                   ToString(x));
  }
  if (kind.starts_with("adalayernorm")) {
    for (const int64_t a : axes) kept[a] = a == 0 || scale[a] == 1 ? x[a] : 1;
    return NormForm{axes, scale, kept, kept};
  }
  int first = 0;
  while (first < rank - 1 && scale[first] == 1) ++first;
  Dims order;
  Dims normalized;
  for (const int64_t a : axes) {
    const bool is_normalized = a >= first && scale[a] == x[a];
    (is_normalized ? normalized : order).push_back(a);
    kept[a] = is_normalized ? 1 : x[a];
  }
  order.insert(order.end(), normalized.begin(), normalized.end());
  return NormForm{order, Permute(x, normalized), Permute(kept, order), kept};
}

Value NormOperand(Translation& t, const NodeSpec& node, std::string_view role,
                  const Dims& dims) {
  const Value value = t.ValueOf(node, role);
  if (Product(value.dims()) != Product(dims)) {
    return t.Fail(Invalid("%s needs %d elements, got %s", role, Product(dims),
                          ToString(value.dims())));
  }
  return Converted(Reshaped(value, dims),
                   IsWorkingFloat(value.dtype()) ? value.dtype() : kF32);
}

// Gives the node's form. `operands` gets those of the input's dims, in one type
// and that form.
absl::StatusOr<NormForm> ReadNormData(Translation& t, const NodeSpec& node,
                                      std::vector<Operand>& operands) {
  std::vector<Value> values;
  if (FindRole(node.inputs, "DY")) values.push_back(t.ValueOf(node, "DY"));
  values.push_back(t.ValueOf(node, "X"));
  std::vector<DType> dtypes = {values.front().dtype(), values.back().dtype()};
  if (node.kind != "dbn_weight") dtypes.push_back(t.TypeOf(node.output()));
  ASSIGN_OR_RETURN(NormForm form, NormFormOf(node.kind, values.back().dims(),
                                             t.ValueOf(node, "scale").dims()));
  for (const Value x : values) {
    operands.emplace_back(
        Transposed(Converted(x, t.FloatType(node, dtypes)), form.order));
  }
  return form;
}

// Appends the scale and any bias to `operands`, and gives the rest.
Keywords ReadNormParameters(Translation& t, const NodeSpec& node,
                            const Dims& dims, std::vector<Operand>& operands) {
  Keywords keywords(node.attributes);
  const DType number_type = CommonFloat({operands[0].value.dtype(), kF32});
  const Value scale = NormOperand(t, node, "scale", dims);
  operands.emplace_back(scale);
  for (const char* role : {"bias", "running_mean", "running_variance"}) {
    if (FindRole(node.inputs, role))
      keywords.operands[role] = NormOperand(t, node, role, dims);
  }
  if (node.kind != "rmsnorm") {
    const Value bias = std::exchange(keywords.operands["bias"], Value());
    operands.emplace_back(bias ? bias
                               : Constant(t.builder(), 0, scale.dtype(), dims));
  }
  for (const char* role : {"epsilon", "momentum"}) {
    if (const Spec* spec = FindRole(node.inputs, role))
      keywords.operands[role] = t.ScalarOf(*spec, number_type);
  }
  return keywords;
}

// Defines the node's outputs from position `first` on.
absl::Status DefineInOrder(Translation& t, const NodeSpec& node,
                           const std::vector<Value>& results, size_t first,
                           const Layout& layout, const Dims& dims) {
  if (results.size() < node.outputs.size())
    return Invalid("has too many results");
  for (size_t i = first; i < node.outputs.size(); ++i)
    t.Define(*node.outputs[i].second, results[i], layout, dims);
  return absl::OkStatus();
}

absl::Status TranslateNorm(Translation& t, const NodeSpec& node) {
  std::vector<Operand> operands;
  ASSIGN_OR_RETURN(const NormForm form, ReadNormData(t, node, operands));
  const Keywords keywords =
      ReadNormParameters(t, node, form.parameters, operands);
  const std::vector<Value> results = CallNorm(t, node, operands, keywords);
  const Layout like_x = t.LayoutOf(t.Input(node, "X"));
  t.Define(node.output(),
           Transposed(results[0], InversePermutation(form.order)), like_x);
  const bool by_channel =
      node.kind == "batchnorm" || node.kind == "instancenorm";
  return DefineInOrder(t, node, results, 1, by_channel ? ChannelsLast : like_x,
                       form.node_statistics);
}

absl::Status TranslateNormBackward(Translation& t, const NodeSpec& node) {
  const bool has_dx = node.kind != "dbn_weight";
  std::vector<Operand> operands;
  ASSIGN_OR_RETURN(const NormForm form, ReadNormData(t, node, operands));
  // The parameters' gradients get the type of the scale.
  const Value scale = NormOperand(t, node, "scale", form.parameters);
  std::vector<DType> dtypes = {scale.dtype()};
  for (size_t i = has_dx ? 1 : 0; i < node.outputs.size(); ++i)
    dtypes.push_back(t.TypeOf(*node.outputs[i].second));
  operands.emplace_back(Converted(scale, CommonFloat(dtypes)));
  for (const char* role : {"MEAN", "INV_VARIANCE"}) {
    if (FindRole(node.inputs, role))
      operands.emplace_back(NormOperand(t, node, role, form.statistics));
  }
  const std::vector<Value> results =
      has_dx ? CallNorm(t, node, operands)
             : CallOp(t.builder(), node.kind, operands);
  const Layout layout = node.kind.starts_with("ada") ? RowMajor : ChannelsLast;
  if (has_dx) {
    t.Define(node.output(),
             Transposed(results[0], InversePermutation(form.order)), layout);
  }
  return DefineInOrder(t, node, results, has_dx ? 1 : 0, layout,
                       t.ShapeOf(t.Input(node, "scale")).dim);
}

absl::Status TranslateInference(Translation& t, const NodeSpec& node) {
  std::vector<Operand> operands;
  ASSIGN_OR_RETURN(const NormForm form, ReadNormData(t, node, operands));
  for (const char* role : {"scale", "bias", "MEAN", "INV_VARIANCE"})
    operands.emplace_back(NormOperand(t, node, role, form.parameters));
  t.Define(node.output(), CallOp(t.builder(), "batch_norm_apply", operands)[0],
           t.LayoutOf(t.Input(node, "X")));
  return absl::OkStatus();
}

absl::Status TranslateGenstats(Translation& t, const NodeSpec& node) {
  const Value x = t.ValueOf(node, "X");
  const std::vector<Value> sums = CallOp(
      t.builder(), "genstats", {Converted(x, t.FloatType(node, {x.dtype()}))});
  ASSIGN_OR_RETURN(const NormForm form, NormFormOf("batchnorm", x.dims(), {}));
  return DefineInOrder(t, node, sums, 0, ChannelsLast, form.node_statistics);
}

absl::Status TranslateFinalize(Translation& t, const NodeSpec& node) {
  const Dims dims = t.ValueOf(node, "sum").dims();
  const Dims channels = {Product(dims)};
  std::vector<Operand> operands = {NormOperand(t, node, "sum", channels),
                                   NormOperand(t, node, "sq_sum", channels)};
  const Keywords keywords = ReadNormParameters(t, node, channels, operands);
  return DefineInOrder(t, node,
                       CallOp(t.builder(), "bn_finalize", operands, keywords),
                       0, ChannelsLast, dims);
}

}  // namespace

std::vector<NodeKind> NormKinds() {
  const auto backward = [](std::string_view name, std::string_view tag) {
    return NodeKind{name, RecordNormBackward, TranslateNormBackward, tag};
  };
  return {{"layernorm", RecordNorm, TranslateNorm, "LAYER_NORM"},
          {"rmsnorm", RecordNorm, TranslateNorm, "RMS_NORM"},
          {"adalayernorm", RecordNorm, TranslateNorm, "ADA_LAYER_NORM"},
          {"instancenorm", RecordNorm, TranslateNorm, "INSTANCE_NORM"},
          {"batchnorm", RecordBatchNorm, TranslateNorm},
          {"batchnorm_inference", RecordInference, TranslateInference},
          {"genstats", RecordGenstats, TranslateGenstats},
          {"bn_finalize", RecordFinalize, TranslateFinalize},
          backward("layernorm_backward", "LAYER_NORM_BPROP"),
          backward("rmsnorm_backward", "RMS_NORM_BPROP"),
          backward("adalayernorm_backward", "ADA_LAYER_NORM_BPROP"),
          backward("instancenorm_backward", "INSTANCE_NORM_BPROP"),
          backward("batchnorm_backward", "DBN"),
          backward("dbn_weight", "DBN_WEIGHT")};
}

}  // namespace sednn::frontend
