#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/codegen/code_writer.h"
#include "cuda/jit/kernel_source.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu {

// Below this many elements, a launch costs more than any way to read them.
inline constexpr int64_t kLargeTensor = 1 << 16;

// Writes the code that computes any value of a piece at a given index, from its
// inputs, in the accumulator type. A scheme (see scheme.h) decides which
// thread takes which index, and supplies the values that need threads to
// cooperate. No name from the user's graph reaches the code.
class Emitter : public CodeWriter {
 public:
  // The piece must outlive this.
  Emitter(const Piece& piece, int lanes);

  const Piece& piece() const { return piece_; }
  const Graph& graph() const { return piece_.graph; }

  Lanes Evaluate(ValueId id, const Index& index);
  void Store(const Port& output, const Index& index) {
    Store(output, index, Evaluate(output.value, index));
  }
  void Store(const Port& output, const Index& index, const Lanes& value);

  // Each lane is computed by code of its own, so lanes may diverge. Accesses
  // are still wide where the lanes turn out to be neighbours.
  using IndexOfLane = absl::FunctionRef<Index(int)>;
  Lanes EvaluateEachLane(ValueId id, IndexOfLane index);
  // That way only if they would diverge.
  Lanes EvaluateAnyLanes(ValueId id, const Index& index);
  void StoreEachLane(const Port& output, IndexOfLane index, const Lanes& value);

  // Where the value's lanes lie, if it is an input and one wide access reaches
  // them all. Otherwise nothing.
  std::string AddressOf(ValueId id, const Index& index);
  // An expression for the value's lanes, as a `Vector` of its stored type.
  std::string Packed(ValueId id, const Index& index);
  // Whether the lanes of some access to a large tensor lie apart in memory.
  bool scatters() const { return scatters_; }

  // Where the operand of a view has the element at `index` of its result.
  Index BeforeView(const Node& view, Index index);

  // The name of a device function that computes `formula`.
  std::string Function(const Formula& formula);
  // That function as an argument of a reduction of reduce.cuh.
  std::string Combiner(const Reducer& reducer);
  // A variable of `dtype`'s accumulator type that `Assign` can set.
  Lanes Accumulator(DType dtype, bool varies, Number initial);
  void Assign(const Lanes& to, std::string_view expression);
  // The result of a reduction, from the combination of its `count` terms.
  std::string Reduced(const Reducer& reducer, DType dtype,
                      std::string_view total, int64_t count);

  // Where a value lies in the workspace, in its accumulator type, from an
  // 8-byte word on.
  struct Stash {
    int64_t word;
    Dims strides;
  };
  // An lvalue, for inside EACH_LANE.
  std::string InWorkspace(DType dtype, const Stash& stash,
                          const Index& index) const;
  // An earlier kernel has left the value there.
  void Provide(ValueId id, Stash stash) { stashes_[id] = std::move(stash); }

  // `Evaluate` asks it first. It gives nothing to have a value computed as
  // usual.
  using Interceptor =
      std::function<std::optional<Lanes>(Emitter&, ValueId, const Index&)>;
  void Intercept(Interceptor first) { interceptor_ = std::move(first); }

  // The index of the same element under other dims.
  Index Reshaped(const Index& index, const Dims& from, const Dims& to);
  // A place in an image, which exists where the C++ `condition` holds.
  struct Reached {
    Index index;
    std::string condition;
  };
  // Where in x a tap of the window at `output` lies.
  Reached Tap(const Window& window, const Dims& x, Index output,
              const Index& tap);
  // Which window in y has that tap at `input`.
  Reached TapBack(const Window& window, const Dims& y, Index input,
                  const Index& tap);

  // Lets the kernel use all the registers that leave room for so many blocks on
  // a multiprocessor. Otherwise the compiler delays loads, to stay within few.
  void SpendRegisters(int resident_blocks = 1) {
    resident_blocks_ = resident_blocks;
  }
  // The scheme computes every reduction itself. If the code then asks for one
  // at another index, `Finish` declines, since each thread would repeat it.
  void ForbidSerialReductions() { reduces_serially_ = false; }
  // `header` is a path in cuda/device.
  void Include(std::string_view header) { headers_.emplace(header); }
  // The name of a new parameter, which is a tensor map of that operand.
  std::string TensorMapOf(int operand, TensorMapLayout layout);

  // What has been written is the kernel's body. Declines if lanes diverged or
  // an op could not be emitted.
  absl::StatusOr<KernelSource> Finish(LaunchDimensions dimensions,
                                      int64_t workspace_size = 0) const {
    return FinishProblem("", dimensions, workspace_size);
  }
  // What has been written are the members of a struct (see methods.h), and the
  // kernel passes that to the function template `kernel`.
  absl::StatusOr<KernelSource> FinishProblem(std::string_view kernel,
                                             LaunchDimensions dimensions,
                                             int64_t workspace_size = 0) const;

 private:
  struct Parameter {
    std::string type;
    std::string name;
  };

  std::vector<Parameter> Parameters(bool has_workspace) const;
  std::string Preamble() const;
  // Makes the kernel take its ports from a table, by its row of blocks.
  void WrapForBatch(int capacity, std::string& text,
                    std::vector<std::string>& declarations,
                    std::string& body) const;

  Lanes Compute(ValueId id, const Index& index);
  void StoreAt(const Port& output, const Affine& offset, const Lanes& value);
  // The element as a part of a vector that all lanes load together, if it is.
  std::optional<Lanes> LoadInLane(int operand, const Affine& offset);
  Lanes Load(int operand, const Index& index);
  Lanes Define(DType dtype, bool varies, std::string_view expression);
  // The value where `condition` holds. Elsewhere it is garbage, made of first
  // elements. Unlike a branch, that lets loads start together.
  Lanes EvaluateWhere(std::string_view condition, ValueId id,
                      const Index& index);
  Affine OffsetIn(const Port& port, const Index& index);
  // The offset, or 0 where `mask_` does not hold.
  std::string Masked(const Affine& offset) const;
  // The lane-0 address if one wide access reaches all lanes, else nothing.
  std::string WideAddress(int operand, const Affine& offset) const;

  Lanes Pointwise(const Node& node, const PointwiseOp& op, const Index& index);
  Lanes Concatenate(const Node& node, int64_t axis, const Index& index);
  Lanes Pad(const Node& node, const PadOp& op, Index index);
  Lanes Gather(const Node& node, int64_t axis, Index index);
  Lanes Reduce(const Node& node, const ReduceOp& op, Index index);

  // emit_windows.cc
  Lanes Pool(const Node& node, const PoolOp& op, const Index& index);
  Lanes PoolBackward(const Node& node, const PoolBackwardOp& op,
                     const Index& index);
  std::string Divisor(const Pooling& op, const Dims& x, const Index& output);

  const Piece& piece_;
  std::map<std::string_view, std::string> functions_;  // By formula text.
  std::set<std::string> headers_ = {"generated.cuh"};
  std::vector<MappedOperand> maps_;
  std::map<ValueId, Stash> stashes_;
  Interceptor interceptor_;
  // If not empty, the condition under which indices are valid.
  std::string mask_;
  // In `EvaluateEachLane`, the lane and the depth of the scope.
  int own_lane_ = 0;
  size_t lane_depth_ = 0;
  int resident_blocks_ = 0;
  bool reduces_serially_ = true;
  bool scatters_ = false;
  absl::Status status_;
};

// Whether the lanes have different indices.
bool Varies(const Index& index);

// The C++ name of the type that `dtype` is stored as.
std::string_view StoredType(DType dtype);
// The C++ name of the type that `dtype` is computed in.
std::string_view ComputeType(DType dtype);

// A literal of that type, exact for NaN, infinities and long integers too.
std::string Literal(Number number, DType dtype);

// The index of an operand that broadcasts to a result at `index`.
Index Broadcasted(const Index& index, const Dims& operand);

}  // namespace sednn::gpu
