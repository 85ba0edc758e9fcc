#include "dnn/shapes.h"

#include <algorithm>

#include "dnn/compiler/program/executable_cache.h"
#include "dnn/graph/builder.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/constant.h"
#include "dnn/ops/norm/split_batch_norm.h"
#include "dnn/ops/random.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// Whether such a size was meant to follow the operand's cannot be known.
bool IsSize(const Attribute& attribute) {
  constexpr std::string_view kSizes[] = {
      "dims", "end", "filter", "input", "size", "max_keys", "max_queries"};
  return std::ranges::count(kSizes, attribute.name) > 0;
}

// Whether an axis of size 1 in `operand` went with one that has grown.
bool NewlyBroadcasts(const Dims& operand, const Dims& before,
                     const Dims& after) {
  for (size_t i = 0; i < std::min(operand.size(), after.size()); ++i) {
    if (operand.rbegin()[static_cast<int>(i)] == 1 &&
        before.rbegin()[static_cast<int>(i)] == 1 &&
        after.rbegin()[static_cast<int>(i)] != 1)
      return true;
  }
  return false;
}

absl::StatusOr<Dims> StridesFor(const Port& port, const Dims& dims,
                                const ShapesByUid& shapes) {
  if (dims.size() != port.type.dims.size()) {
    return Invalid("\"%s\" has rank %d, got dims %s", port.name,
                   port.type.rank(), ToString(dims));
  }
  RETURN_IF_ERROR(
      WithContext(port.name, TensorType{port.type.dtype, dims}.Validate()));
  if (const auto given = shapes.find(port.uid); given != shapes.end()) {
    const auto& [own, strides] = given->second;
    if (own != dims)
      return Invalid("\"%s\" comes out as %s, not %s", port.name,
                     ToString(dims), ToString(own));
    if (strides) return *strides;
  }
  return dims == port.type.dims
             ? port.strides
             : DenseStrides(dims, OrderOf(port.type.dims, port.strides));
}

}  // namespace

absl::StatusOr<Graph> WithShapes(const Graph& graph,
                                 const ShapesByUid& shapes) {
  if (graph.has_named_sizes())
    return Invalid("the graph has named sizes, so give those their values");
  const std::vector<Port> ports = graph.ports();
  for (const auto& [uid, shape] : shapes) {
    if (std::ranges::count(ports, uid, &Port::uid) == 0)
      return Invalid("no input or output has uid %d", uid);
  }
  GraphBuilder builder(graph.name());
  std::vector<Value> values(graph.values().size());
  // Made, at their old sizes, from positions or random numbers.
  std::vector<bool> generated(values.size());
  // Computed from an input whose dims have changed.
  std::vector<bool> affected(values.size());
  for (const Port& port : graph.inputs()) {
    const Dims& dims =
        shapes.contains(port.uid) ? shapes.at(port.uid).dims : port.type.dims;
    ASSIGN_OR_RETURN(const Dims strides, StridesFor(port, dims, shapes));
    values[port.value] = builder.AddInput(
        port.role, port.name, {port.type.dtype, dims}, {strides, port.uid});
    affected[port.value] = dims != port.type.dims;
    RETURN_IF_ERROR(builder.status());
  }
  for (const Node& node : graph.nodes()) {
    const std::string& name = graph.value(node.results[0]).name;
    const auto refusal = [&](std::string_view why) {
      return Invalid("%s %s, so build the graph anew for this shape",
                     Describe(node.op.name(), name), why);
    };
    const bool has_sizes = std::ranges::any_of(node.op.attributes(), IsSize);
    std::vector<Value> operands;
    for (const ValueId id : node.operands) {
      operands.push_back(values[id]);
      if (has_sizes && values[id].type() != graph.type(id))
        return refusal("has sizes among its attributes");
    }
    const bool is_affected = std::ranges::any_of(
        node.operands, [&](ValueId id) -> bool { return affected[id]; });
    // Its sums keep their dims, however many elements they cover.
    if (is_affected && node.op.As<BnFinalizeOp>() != nullptr)
      return refusal("has a count of elements among its attributes");
    const std::vector<Value> results = builder.AddNode(node.op, operands, name);
    RETURN_IF_ERROR(builder.status());
    bool made =
        node.op.As<IotaOp>() != nullptr || node.op.As<RandomOp>() != nullptr;
    for (const ValueId id : node.operands) {
      made |= generated[id] && results[0].type() == graph.type(node.results[0]);
      if (generated[id] &&
          NewlyBroadcasts(values[id].dims(), graph.type(node.results[0]).dims,
                          results[0].dims()))
        return refusal("would repeat an iota or a random draw of size 1");
    }
    for (size_t i = 0; i < node.results.size(); ++i) {
      values[node.results[i]] =
          builder.Name(results[i], graph.value(node.results[i]).name);
      generated[node.results[i]] = made;
      affected[node.results[i]] = is_affected;
    }
  }
  for (const Port& port : graph.outputs()) {
    const Value value = values[port.value];
    OutputOptions options = {.uid = port.uid};
    ASSIGN_OR_RETURN(options.strides,
                     StridesFor(port, value.type().dims, shapes));
    if (port.aliases != kNone) {
      options.aliases = graph.inputs()[port.aliases].name;
      if (!shapes.contains(port.uid) || !shapes.at(port.uid).strides)
        options.strides.reset();
    }
    builder.Output(port.name, value, options);
  }
  return std::move(builder).Build();
}

ShapeCache::ShapeCache(const DnnSupport& dnn, CompileOptions options,
                       size_t capacity)
    : dnn_(dnn),
      options_(std::move(options)),
      executables_(std::make_unique<ExecutableCache<>>(capacity)) {}

ShapeCache::~ShapeCache() = default;

absl::StatusOr<Executable> ShapeCache::For(const Graph& graph) const {
  return executables_->Get(ExecutableKey(graph, options_),
                           [&] { return dnn_.Compile(graph, options_); });
}

}  // namespace sednn::dnn
