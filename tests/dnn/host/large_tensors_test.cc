// Sizes at which the host's kernels cut lines into parts, strips, tiles and
// tasks. The conformance cases are too small for that.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

class LargeTensorTest : public DeviceTest {
 protected:
  void Check(const std::string& text, std::optional<size_t> pieces = {}) {
    SCOPED_TRACE(text);
    const Graph graph = Parse(absl::StrReplaceAll(text, {{"; ", "\n"}}));
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, ByRule()));
    EXPECT_OK(CheckAgainstReference(executable, *stream_));
    if (pieces) {
      EXPECT_EQ(executable.pieces().size(), *pieces) << executable.Explain();
    }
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

TEST_F(LargeTensorTest, ReductionsEndALoop) {
  for (const std::string_view image : kImages) {
    for (const std::string_view axes : {"[0,2,3]", "[1]", "[3]", "[0]"}) {
      Check(absl::StrCat("input x: ", image, "; output e = exp(x); ",
                         "output y = reduce_norm2(mul(e, x), axes=", axes, ")"),
            1);
    }
  }
  Check(
      "input x: f32[300,400]; input dy: f32[300,400]; "
      "output a = reduce_sum(mul(x, dy), axes=[1]); "
      "output b = reduce_amax(dy, axes=[1], keep_dims=true)",
      1);
  for (const std::string_view type : {"f32", "bf16", "f64", "i32", "i64"}) {
    Check(absl::StrCat("input x: ", type, "[900,7,2,7,2]; ",
                       "output y = reduce_sum(x, axes=[2,4])"));
    Check(absl::StrCat("input x: ", type, "[3,40001]; ",
                       "output y = reduce_min(x, axes=[1])"));
  }
}

TEST_F(LargeTensorTest, ALoopCrossesAReshapeWhoseSidesNest) {
  const std::string grouped =
      "input x: f32[6,4,5,960]; input m: f32[6,4,1,1]; c = sub(x, m); ";
  Check(grouped +
            "input s: f32[20,1,1]; "
            "output y = mul(reshape(c, dims=[6,20,30,32]), s)",
        1);
  Check(
      grouped + "output y = reduce_sum(reshape(c, dims=[6,20,960]), axes=[2])",
      1);
  Check(grouped +
            "input s: f32[7,1]; t = pad(s, before=[0,0], after=[2,0]); "
            "output y = mul(reshape(c, dims=[9,12800]), t)",
        3);
}

TEST_F(LargeTensorTest, AShortInnermostAxis) {
  for (const auto& [dims, groups] :
       {std::pair("[2,900,32,3]", "[2,1,32,1]"),
        std::pair("[90,20,32,3]", "[90,1,32,1]")}) {
    Check(absl::StrCat("input x: f32", dims, "; input m: f32", groups,
                       "; output c = sub(x, m); ",
                       "output y = reduce_mean(mul(c, c), axes=[1,3])"),
          1);
  }
}

TEST_F(LargeTensorTest, ALoopHoldsGathers) {
  for (const std::string_view image : kImages) {
    for (const int axis : {2, 3}) {
      Check(absl::StrCat("input x: ", image, "; input i: i32[40,3]; ",
                         "output y = reduce_sum(tanh(gather(x, i, axis=", axis,
                         ")), axes=[", axis + 1, "])"),
            1);
    }
  }
  // Some of the indices that it computes lie outside the table.
  Check(
      "input x: bf16[50000]; at = iota(dims=[300,400], axis=1, type=i64); "
      "row = iota(dims=[300,400], axis=0, type=i64); "
      "output y = neg(gather(x, sub(add(mul(row, 170), at), 99)))",
      1);
}

TEST_F(LargeTensorTest, Copies) {
  for (const std::string_view image : kImages) {
    for (const std::string_view call :
         {"concatenate(x, x, axis=0)", "concatenate(x, x, axis=3)",
          "pad(x, before=[0,1,2,0], after=[0,0,1,3], value=2)",
          "pad(x, before=[1,0,0,1], after=[0,0,0,0])"})
      Check(absl::StrCat("input x: ", image, "; output y = ", call));
  }
}

// A vector spans several pixels, and a band of one dimension cuts a row.
TEST_F(LargeTensorTest, WindowsOverFewChannels) {
  for (const auto& [dims, filter, groups] :
       {std::tuple("[2,3,61,70]", "[3,1,3,5]", 3),
        std::tuple("[1,72,2000]", "[72,1,5]", 72)}) {
    for (const int stride : {1, 2}) {
      const std::string motion = absl::StrCat("stride=", stride, ", padding=1");
      const std::string conv = absl::StrCat(motion, ", groups=", groups);
      const std::string x = absl::StrCat("input x: f32", dims, "; ");
      Check(absl::StrCat(
          x, "input w: f32", filter, "; output y = conv(x, w, ", conv,
          "); output dx = conv_dgrad(y, w, input=", dims, ", ", conv,
          "); output dw = conv_wgrad(x, y, filter=", filter, ", ", conv, ")"));
      Check(absl::StrCat(x, "output y = avg_pool(x, window=3, ", motion,
                         "); output dx = avg_pool_backward(y, input=", dims,
                         ", window=3, ", motion, ")"));
      Check(absl::StrCat(x, "y, at = max_pool(x, window=3, ", motion,
                         "); output dx = max_pool_backward(y, at, input=", dims,
                         ", window=3, ", motion, ")"));
    }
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

TEST_F(LargeTensorTest, ChannelNorms) {
  for (const auto& [norm, options] :
       {std::pair("batch_norm", ""), std::pair("instance_norm", ""),
        std::pair("group_norm", ", groups=3"),
        std::pair("group_norm", ", groups=1")}) {
    for (const std::string_view image : kImages) {
      const std::string channels =
          image.find(",300,") == image.npos ? "3" : "300";
      const std::string_view layout = image.substr(image.find(']') + 1);
      Check(absl::StrCat("input x: ", image, "; input dy: ", image,
                         "; input s: f32[", channels, "]; input b: f32[",
                         channels, "]; y, m, r = ", norm, "(x, s, b", options,
                         "); dx, ds, db = ", norm, "_backward(dy, x, s, m, r)",
                         "; output y", layout, "; output dx", layout,
                         "; output ds; output db"),
            2);
    }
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
