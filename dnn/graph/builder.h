#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"

namespace sednn {

struct InputOptions {
  std::optional<Dims> strides;  // Row-major if unset.
  // Unset uids take the free numbers from 1: inputs in order, then outputs.
  std::optional<int64_t> uid;
};

struct OutputOptions {
  std::optional<Dims> strides;
  std::optional<int64_t> uid;
  // The name of an input to overwrite, whose type and strides the output has.
  std::string aliases;
};

// Builds a graph. It keeps its first error for `Build` to return, so code that
// adds ops (see dnn/ops) needs no checks of its own.
class GraphBuilder {
 public:
  // Numbers whose type no other operand decides get `number_type`.
  explicit GraphBuilder(std::string name = "", DType number_type = kF32);
  // Values point to their builder.
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  Value Input(std::string name, DType dtype, Dims dims,
              const InputOptions& options = {}) {
    return AddInput(Role::kInput, std::move(name), {dtype, std::move(dims)},
                    options);
  }
  Value Weight(std::string name, DType dtype, Dims dims,
               const InputOptions& options = {}) {
    return AddInput(Role::kWeight, std::move(name), {dtype, std::move(dims)},
                    options);
  }
  Value Scalar(std::string name, DType dtype,
               const InputOptions& options = {}) {
    return AddInput(Role::kScalar, std::move(name), {dtype, {}}, options);
  }
  Value AddInput(Role role, std::string name, TensorType type,
                 const InputOptions& options = {});

  void Output(std::string name, Value value, const OutputOptions& options = {});

  // Returns every result of the op. An error quotes `name`.
  std::vector<Value> AddNode(const Op& op, const std::vector<Value>& operands,
                             std::string_view name = "");

  // Named sizes; see sizing.h. A value's `dims` are then only those at the
  // examples, so take a size that may change from `DimOf`.

  Size AddSize(NamedSize size);
  // Makes `size` part of the `Sizing::values` of the graph at any sizes.
  void NameSize(std::string name, Size size);
  Size DimOf(Value x, int axis);
  // Narrows the sizes that the graph takes to those where `condition` is not 0.
  void Require(Size condition);
  // To those where `size` is what it is at the examples.
  void RequireExample(Size size);
  // Whether the value's dims or contents may change with the sizes.
  bool Varies(Value x) const;
  absl::StatusOr<Dims> ExampleOf(const Sizes& sizes,
                                 bool may_read_dims = true) const;

  // The shape may hold named sizes, but no dim of a computed value.
  Value SizedInput(std::string name, DType dtype, Sizes dims,
                   std::optional<Sizes> strides = {}) {
    return AddSizedInput(Role::kInput, std::move(name), dtype,
                         {std::move(dims), std::move(strides)});
  }
  Value AddSizedInput(Role role, std::string name, DType dtype,
                      SizedShape shape, std::optional<int64_t> uid = {});
  // `strides`, if set, replace those of `options`.
  void SizedOutput(std::string name, Value value, std::optional<Sizes> strides,
                   OutputOptions options = {});
  // As `Op::WithAttributes`, with the examples of `sized` besides.
  absl::StatusOr<Op> Configure(const Op& op, std::vector<Attribute> attributes,
                               const SizedAttributes& sized) const;
  // `attributes` replace those of `op`.
  std::vector<Value> AddNode(const Op& op, const std::vector<Value>& operands,
                             std::string_view name, SizedAttributes attributes);

  // Names a result, for reports. An input keeps its own name.
  Value Name(Value value, std::string name);

  // Records an error, unless there is one already.
  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }
  // Gives the error and forgets it. The call that failed added no input or
  // output, and its placeholders must not be used. After `Build` the error
  // stays, so that nothing changes the graph.
  absl::Status TakeStatus() {
    return built_ ? status_ : std::exchange(status_, absl::OkStatus());
  }
  DType number_type() const { return number_type_; }

  absl::StatusOr<Graph> Build() &&;

 private:
  friend class Value;

  absl::Status CheckOwned(Value value) const;
  absl::Status AddPort(Port port, const std::optional<Dims>& strides,
                       std::optional<int64_t> uid);
  absl::Status AddOutput(std::string name, Value value,
                         const OutputOptions& options);
  absl::StatusOr<Node> MakeNode(const Op& op,
                                const std::vector<Value>& operands);

  absl::Status status_;
  DType number_type_;
  bool built_ = false;
  // Shared with the built graph, so that values go on reading their types.
  std::shared_ptr<Graph::Data> graph_ = std::make_shared<Graph::Data>();
  std::unordered_map<std::string, int> input_positions_;
  std::unordered_set<std::string> output_names_;
  std::unordered_set<int> aliased_inputs_;
  std::unordered_set<int64_t> uids_;
  SizeValues named_examples_;
  std::unordered_set<std::string> conditions_;  // As text.
};

// As `matmul "fc"`, or `matmul` for a node without a name.
std::string Describe(std::string_view kind, std::string_view name);

}  // namespace sednn
