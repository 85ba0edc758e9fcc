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
};

// As `matmul "fc"`, or `matmul` for a node without a name.
std::string Describe(std::string_view kind, std::string_view name);

}  // namespace sednn
