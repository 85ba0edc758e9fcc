#include "tests/conformance/random_graph.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"

namespace sednn {
namespace {

class Generator {
 public:
  explicit Generator(int seed) : bits_(seed) {}

  Graph Run() {
    Dims dims(1 + Below(4));
    for (int64_t& size : dims) size = Size();
    values_.push_back(Fresh(dims));
    for (int64_t steps = 2 + Below(14); steps > 0; --steps) {
      const Value next = Grow(Recent());
      if (next.type().elements() <= 4096 && next.type().rank() > 0) {
        values_.push_back(next);
      }
    }
    AddOutput(values_.back());
    for (int64_t more = Below(4); more > 0; --more) {
      AddOutput(values_[Below(std::ssize(values_))]);
    }
    return std::move(b_).Build().value();
  }

 private:
  int64_t Below(int64_t n) { return static_cast<int64_t>(bits_() % n); }
  int64_t Size() { return Dims{1, 2, 3, 4, 4, 6, 8}[Below(7)]; }
  std::string NewName() { return absl::StrCat("t", ++names_); }

  Value Recent() {
    return values_.rbegin()[Below(std::min<int64_t>(3, std::ssize(values_)))];
  }

  Dims Shuffled(int rank) {
    Dims order = RowMajorOrder(rank);
    for (int i = 1; i < rank; ++i) std::swap(order[i], order[Below(i + 1)]);
    return order;
  }

  Dims Strides(Dims dims) {
    if (Below(2) == 0) return RowMajorStrides(dims);
    for (int64_t& size : dims) size += Below(4) == 0;  // Gaps.
    return DenseStrides(dims, Shuffled(static_cast<int>(dims.size())));
  }

  Value Fresh(const Dims& dims) {
    const std::string name = NewName();
    const InputOptions options = {Strides(dims)};
    if (Below(3) == 0) return b_.Weight(name, kF64, dims, options);
    const Value input = b_.Input(name, kF64, dims, options);
    unaliased_.emplace(dims, name);
    return input;
  }

  Value Partner(Value x) {
    for (int tries = 0; tries < 4; ++tries) {
      const Value other = values_[Below(std::ssize(values_))];
      if (other.dims() == x.dims()) return other;
    }
    if (Below(4) == 0) return b_.Scalar(NewName(), kF64);
    Dims dims = x.dims();
    for (int64_t& size : dims) size = Below(4) == 0 ? 1 : size;
    return Fresh(dims);
  }

  Value Grow(Value x) {
    Dims dims = x.dims();
    const int rank = x.type().rank();
    const int64_t axis = Below(rank);
    Dims on_axis(rank);
    on_axis[axis] = Below(dims[axis]);
    switch (Below(16)) {
      case 0:
        return Pointwise(Below(2) == 0 ? "tanh" : "abs", {x});
      case 1:
        return x * Partner(x);
      case 2:
        return Transpose(x, Shuffled(rank));
      case 3:
        return Reshape(x, Permute(dims, Shuffled(rank)));
      case 4:
        return Reshape(x, {dims[axis], -1});
      case 5:
        return Slice(x, {.start = on_axis, .step = {1 + Below(2)}});
      case 6:
        return Concatenate({x, -Slice(x, {.start = on_axis})}, axis);
      case 7:
        return Pad(x, {on_axis, {Below(2)}, 0.5});
      case 8:
        return ReduceAmax(x, {{axis}, Below(2) == 0});
      case 9:
        return Softmax(x, axis);
      case 10:
        return rank < 2 ? x : Matmul(x, Fresh({dims.back(), Size()}));
      case 11:
        return RmsNorm(x, Fresh({dims.back()}));
      case 12:
        dims.insert(dims.begin(), 2);
        return Broadcast(x, dims);
      case 13:
        if (rank != 4) return x;
        return Conv(x, Fresh({Size(), dims[1], 1, 2}), {.padding = {0, 1}});
      default:
        return Partner(x) + x;
    }
  }

  void AddOutput(Value value) {
    const auto input = unaliased_.find(value.dims());
    if (input == unaliased_.end()) {
      return b_.Output(NewName(), value, {Strides(value.dims())});
    }
    b_.Output(NewName(), value, {.aliases = input->second});
    unaliased_.erase(input);
  }

  std::mt19937_64 bits_;
  GraphBuilder b_;
  std::vector<Value> values_;
  std::multimap<Dims, std::string> unaliased_;
  int names_ = 0;
};

}  // namespace

Graph RandomGraph(int seed) { return Generator(seed).Run(); }

}  // namespace sednn
