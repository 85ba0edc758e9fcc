// Sizes at which the host's kernels cut lines into parts, strips, tiles and
// tasks. The conformance cases are too small for that.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

class LargeTensorTest : public DeviceTest {
 protected:
  void Check(const std::string& text) {
    SCOPED_TRACE(text);
    const Graph graph = Parse(absl::StrReplaceAll(text, {{"; ", "\n"}}));
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, ByRule()));
    EXPECT_OK(CheckAgainstReference(executable, *stream_));
  }
};

constexpr std::string_view kImages[] = {
    "f32[2,3,181,183]", "f32[2,3,181,183] strides[99369,1,549,3]",
    "f32[3,300,9,7] strides[18900,1,2100,300]"};

TEST_F(LargeTensorTest, Reductions) {
  for (const std::string_view image : kImages) {
    for (const std::string_view call :
         {"reduce_sum(x, axes=[0,2,3])", "reduce_mean(x, axes=[2,3])",
          "reduce_max(x, axes=[1])", "reduce_min(x, axes=[0,3])",
          "argmax(x, axis=1)", "argmin(x, axis=2)"})
      Check(absl::StrCat("input x: ", image, "; output y = ", call));
  }
}

TEST_F(LargeTensorTest, Softmax) {
  for (const int axis : {0, 1, 2}) {
    Check(absl::StrCat(
        "input x: f32[5,53,301]; input dy: f32[5,53,301]; "
        "output y = softmax(x, axis=",
        axis, "); output dx = softmax_backward(dy, y, axis=", axis, ")"));
  }
}

TEST_F(LargeTensorTest, BatchNorm) {
  for (const std::string_view image : kImages) {
    const std::string channels =
        image.find(",300,") == image.npos ? "3" : "300";
    Check(absl::StrCat("input x: ", image, "; input dy: ", image,
                       "; input s: f32[", channels, "]; input b: f32[",
                       channels,
                       "]; y, m, r = batch_norm(x, s, b); "
                       "dx, ds, db = batch_norm_backward(dy, x, s, m, r); "
                       "output y; output dx; output ds; output db"));
  }
}

TEST_F(LargeTensorTest, RowNorms) {
  for (const auto& [norm, statistics] :
       {std::pair("layer_norm", "m, r"), std::pair("rms_norm", "r")}) {
    Check(absl::StrCat(
        "input x: f32[401,333]; input dy: f32[401,333]; input s: f32[333]; "
        "input b: f32[333]; y, ",
        statistics, " = ", norm, "(x, s, b); dx, ds, db = ", norm,
        "_backward(dy, x, s, ", statistics,
        "); output y; output dx; output ds; output db"));
  }
}

TEST_F(LargeTensorTest, TransposedOperands) {
  Check(
      "input x: f32[37,5,523]; input w: bf16[523,5,37]; "
      "output y = add(x, convert(transpose(w, order=[2,1,0]), to=f32))");
}

TEST_F(LargeTensorTest, GathersAndScatters) {
  for (const std::string_view type : {"f32", "bf16"}) {
    for (const auto& [table, list, axis] :
         {std::tuple("[50,40]", "[2000,40]", 0),
          std::tuple("[40,50]", "[40,2000]", 1)}) {
      const std::string inputs =
          absl::StrCat("input x: ", type, table,
                       "; input i: i32[2000]; input u: ", type, list);
      for (const std::string_view call :
           {"gather(x, i", "scatter(x, i, u", "scatter_add(x, i, u"})
        Check(
            absl::StrCat(inputs, "; output y = ", call, ", axis=", axis, ")"));
    }
  }
}

}  // namespace
}  // namespace sednn
