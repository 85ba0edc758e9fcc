#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "dnn/graph/op.h"
#include "dnn/graph/sizing.h"

namespace sednn {

struct Node {
  // By its name in the op's definition; kNone if it is absent.
  ValueId operand(std::string_view name) const;

  Op op;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
};

struct ValueInfo {
  TensorType type;
  std::string name;           // May be empty or repeated, except for inputs.
  NodeId producer = kNone;    // kNone for an input.
  std::vector<NodeId> users;  // Ascending, each once.
  bool is_output = false;
};

enum class Role : uint8_t {
  kInput,
  kWeight,  // An input that stays fixed once it is bound.
  kScalar,  // A rank-0 input that lies in host memory.
  kOutput,
};

// An input or output: the only values whose layout the caller chooses.
struct Port {
  Role role = Role::kInput;
  std::string name;
  ValueId value = kNone;
  TensorType type;
  Dims strides;  // Normalized: 0 on axes of size 1.
  int64_t uid = 0;
  int aliases = kNone;  // For an output, the input whose memory it overwrites.

  // The least size of its buffer.
  int64_t bytes() const;
};

// A valid, immutable computation. Cheap to copy. If it has named sizes, its
// ports and values are those at their examples.
class Graph {
 public:
  Graph() : data_(std::make_shared<Data>()) {}

  const std::string& name() const { return data_->name; }

  // A node comes after those whose results it uses.
  const std::vector<Node>& nodes() const { return data_->nodes; }
  const std::deque<ValueInfo>& values() const { return data_->values; }
  const std::vector<Port>& inputs() const { return data_->inputs; }
  const std::vector<Port>& outputs() const { return data_->outputs; }
  // Inputs, then outputs.
  std::vector<Port> ports() const;
  const Port& port(int position) const;

  const Sizing& sizing() const { return data_->sizing; }
  bool has_named_sizes() const { return !sizing().named.empty(); }

  const ValueInfo& value(ValueId id) const { return values()[id]; }
  const TensorType& type(ValueId id) const { return value(id).type; }
  Types types(const std::vector<ValueId>& ids) const;

  // Null for an input.
  const Node* producer(ValueId id) const;
  bool IsUsed(ValueId id) const {
    return value(id).is_output || !value(id).users.empty();
  }

  // A hash of all that decides the results and the layouts: no names or uids.
  // Without shapes, it leaves out the ports' dims and strides too.
  std::string Fingerprint(bool with_shapes = true) const;

  // The same, but the weights at these positions are plain inputs.
  Graph WithWeightsAsInputs(const std::set<int>& positions) const;

 private:
  friend class GraphBuilder;

  struct Data {
    std::string name;
    std::deque<ValueInfo> values;  // References survive growth.
    std::vector<Node> nodes;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    Sizing sizing;
  };

  explicit Graph(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

// By value: whether it depends on nothing but weights and constants.
std::vector<bool> FixedValues(const Graph& graph);

// Equal for two nodes exactly when they apply the same op to the same ids.
std::string NodeKey(const Op& op, const std::vector<ValueId>& operands);

// The node that gives `id`, if its op has that name.
const Node* ProducerNamed(const Graph& graph, ValueId id,
                          std::string_view name);

}  // namespace sednn
