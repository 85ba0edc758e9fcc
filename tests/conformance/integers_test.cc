// Integers are exact in all 64 bits, in the reference and on every engine. The
// expected values are written out, and a double could hold few of them.
#include <cstring>

#include "dnn/compiler/compiler.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/text.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using Integers = std::vector<int64_t>;
using Lists = std::vector<Integers>;

constexpr int64_t kMin = INT64_MIN;
constexpr int64_t kMax = INT64_MAX;
constexpr int64_t kOdd = 9007199254740993;  // 2^53 + 1.

Lists ToLists(const std::vector<Tensor>& tensors) {
  Lists lists;
  for (const Tensor& tensor : tensors) {
    Integers& list = lists.emplace_back(tensor.type().elements());
    CopyElements(
        tensor.view(),
        {{kI64, tensor.type().dims}, tensor.view().strides, list.data()});
  }
  return lists;
}

class IntegerConformanceTest : public DeviceTest {
 protected:
  void Expect(std::string_view text, Lists data, const Lists& want) {
    const Graph graph = Parse(text);
    std::vector<Tensor> inputs;
    for (const Port& port : graph.inputs()) {
      const Tensor model(TensorType{kI64, port.type.dims});
      TensorView view = model.view();
      view.data = data[inputs.size()].data();
      inputs.emplace_back(view, port.type.dtype);
    }
    EXPECT_EQ(ToLists(EvaluateInF64(graph, inputs).value()), want);
    const Target& target = ConformanceTarget();
    for (const auto& engine : target.engines) {
      const CompileOptions options =
          ByRule({std::string(engine->name()),
                  std::string(target.engines.back()->name())});
      ASSERT_OK_AND_ASSIGN(const Executable executable,
                           Compile(target, graph, options));
      ASSERT_OK_AND_ASSIGN(const Replay replay,
                           Replay::Create(executable, *stream_, inputs));
      EXPECT_EQ(ToLists(replay.Submit().value()), want) << engine->name();
    }
    for (const std::string& stored :
         {ToText(graph), ToJson(graph), ToBinary(graph)})
      EXPECT_EQ(ReadGraph(stored)->Fingerprint(), graph.Fingerprint());
  }
};

TEST_F(IntegerConformanceTest, ConstantsScalarsAndPadding) {
  Expect(R"(
    input x: i64[2]
    scalar s: i64
    output y = concatenate(
        add(x, 9007199254740993), add(x, s),
        pad(x, before=1, value=-9223372036854775808),
        reshape(constant(value=9223372036854775807, type=i64), dims=[1]),
        pad(constant(value=0, type=i64, dims=[0]), after=1, value=-9007199254740993),
        sub(iota(dims=[2], type=i64), 9007199254740992), axis=0))",
         {{0, -2}, {kMax}},
         {{kOdd, kOdd - 2, kMax, kMax - 2, kMin, 0, -2, kMax, -kOdd, 1 - kOdd,
           2 - kOdd}});
}

TEST_F(IntegerConformanceTest, ArithmeticWraps) {
  Expect(R"(
    input a: i64[4]
    input b: i64[4]
    output y = concatenate(add(a, b), mul(a, b), div(a, b), mod(a, b), abs(a),
                           convert(cmp_lt(sub(a, 1), a), to=i64), axis=0))",
         {{kMin, kMax, -kOdd, kOdd}, {-1, 2, 2, 0}},
         {{kMax, kMin + 1, 2 - kOdd,  kOdd,  //
           kMin, -2,       -2 * kOdd, 0,     //
           kMin, kMax / 2, -kOdd / 2, 0,     //
           0,    1,        -1,        0,     //
           kMin, kMax,     kOdd,      kOdd,  //
           0,    1,        1,         1}});
}

TEST_F(IntegerConformanceTest, Powers) {
  // 3^41 is 2 2^64 - 420491770248316829.
  Expect(
      "input a: i64[10]\ninput b: i64[10]\noutput y = pow(a, b)",
      {{3, 3, -2, 2, 0, 1, -1, -1, 5, 0},
       {39, 41, 63, 64, 0, -5, -5, kMin, -1, -1}},
      {{4052555153018976267, -420491770248316829, kMin, 0, 1, 1, -1, 1, 0, 0}});
}

// 2^60 + 2^36 + 1 is just above a tie of f32, and on the tie as a double.
TEST_F(IntegerConformanceTest, AConversionRoundsOnce) {
  constexpr int64_t kAboveTie = (1LL << 60) + (1LL << 36) + 1;
  constexpr int64_t kRounded = (1LL << 60) + (1LL << 37);
  Expect(R"(
    input x: i64[1]
    c = constant(value=1152921573326323713, type=i64, dims=[1])
    output y = convert(concatenate(convert(x, to=f32), convert(c, to=f32), axis=0), to=i64)
    output z = convert(convert(convert(constant(value=2049), to=f16), to=f32), to=i64))",
         {{kAboveTie}}, {{kRounded, kRounded}, {2048}});
}

TEST_F(IntegerConformanceTest, Reductions) {
  Expect(R"(
    input x: i64[2,3]
    output sum = reduce_sum(x, axes=[1])
    output most = reduce_max(x, axes=[1])
    output least = reduce_min(x, axes=[0])
    output product = reduce_prod_nonzero(x, axes=[1])
    nothing = slice(x, end=[1,0])
    output limits = concatenate(reduce_max(nothing, axes=[1]), reduce_min(nothing, axes=[1]), axis=0))",
         {{kOdd, 0, 3, kMax, kMax - 1, 1}},
         {{kOdd + 3, -2},
          {kOdd, kMax},
          {kOdd, 0, 1},
          {3 * kOdd, kMin + 2},
          {kMin, kMax}});
}

// The sum passes the limit on its way, and what follows sees it saturated.
TEST_F(IntegerConformanceTest, ANarrowSumSaturatesOnceAtItsEnd) {
  Expect(R"(
    input x: i8[2,3]
    input at: i32[2,3]
    output y = sub(reduce_sum(x, axes=[1]), 1)
    output z = scatter_add(constant(value=0, type=i8, dims=[2]), at, x)
    output packed = reduce_sum(convert(x, to=i4), axes=[1]))",
         {{100, 100, -90, 100, 100, 100}, {0, 0, 0, 1, 1, 1}},
         {{109, 126}, {110, 127}, {6, 7}});
}

TEST_F(IntegerConformanceTest, Indexing) {
  Expect(R"(
    input x: i64[2]
    input at: i64[3]
    picked = gather(x, at)
    output y = concatenate(picked, scatter_add(x, at, picked), scatter(x, at, neg(picked)), axis=0))",
         {{kOdd, kMax}, {0, 1LL << 32, 0}},
         {{kOdd, 0, kOdd, 3 * kOdd, kMax, -kOdd, kMax}});
}

}  // namespace
}  // namespace sednn
