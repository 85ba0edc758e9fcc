#include "absl/strings/str_replace.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/limits.h"
#include "dnn/io/safetensors.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "support/file.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;

void ExpectRoundTrips(const Graph& graph) {
  for (const auto write : {ToText, ToJson, ToBinary}) {
    ASSERT_OK_AND_ASSIGN(const Graph read, ReadGraph(write(graph)));
    EXPECT_EQ(read.Fingerprint(), graph.Fingerprint()) << ToText(graph);
    const auto same = [](const Port& a, const Port& b) {
      return a.name == b.name && a.uid == b.uid;
    };
    EXPECT_TRUE(std::ranges::equal(read.ports(), graph.ports(), same))
        << ToText(graph);
  }
}

TEST(GraphFormatsTest, EveryFormRoundTrips) {
  for (const Case& c : AllCases()) ExpectRoundTrips(Parse(c.text));
  for (int seed = 0; seed < kRandomGraphs; ++seed) {
    ExpectRoundTrips(MakeRandomGraph(seed).graph);
  }
  ExpectRoundTrips(Example("resnet18"));
  ExpectRoundTrips(Parse(R"(
    input "a \"b\"\\ #é": f32[2] uid 2
    input inf: f32[2]
    input output: f32[2] uid -5
    input = add(inf, -0.0)
    output "a \"b\"\\ #é" = mul(input, nan) aliases inf
    output output
    output again = input)"));
}

TEST(GraphFormatsTest, RefusesOtherVersionsAndDamage) {
  const Graph graph = Example("attention");
  EXPECT_ERROR(ReadGraph(absl::StrReplaceAll(
                   ToJson(graph), {{"\"version\":1", "\"version\":3"}})),
               kInvalidArgument, "format version 3");
  EXPECT_ERROR(
      ReadGraph(R"({"version":1,"nodes":[{"op":"neg","operands":[0]}]})"),
      kInvalidArgument, "node 0: value 0 is not defined");
  const std::string binary = ToBinary(graph);
  EXPECT_ERROR(ReadGraph(binary.substr(0, binary.size() - 1)), kInvalidArgument,
               "cut short");
}

TEST(TextTest, ReadsFilesAsPeopleSaveThem) {
  const std::string clean =
      "input x: f32[2,3]\ny = reduce_sum(x, axes=[1], keep_dims=true)\noutput "
      "y\n";
  for (const std::string& variant : {
           absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
           absl::StrReplaceAll(clean, {{"\n", "\r"}}),
           absl::StrReplaceAll(clean,
                               {{" ", "\t "}, {",", " ,\n"}, {"]", ",]"}}),
           absl::StrReplaceAll(clean, {{" ", "\xC2\xA0"}, {"\n", "  # é\n\n"}}),
           absl::StrReplaceAll(clean, {{"input", "Input"},
                                       {"f32", "F32"},
                                       {"true", "True"},
                                       {"reduce_sum", "REDUCE_SUM"},
                                       {"axes", "Axes"}}),
           "\xEF\xBB\xBF" + clean.substr(0, clean.size() - 1),
       }) {
    EXPECT_EQ(Parse(variant).Fingerprint(), Parse(clean).Fingerprint())
        << variant;
  }
  EXPECT_ERROR(ParseGraph("\xFF\xFEi"), kInvalidArgument, "UTF-16");
}

TEST(TextTest, ErrorsGiveTheLineTheNodeAndTheRule) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"y = rleu(x)",
       "node \"y\": unknown op \"rleu\"; did you mean \"relu\"?"},
      {"y = relu(z)", "relu \"y\": \"z\" is not defined above"},
      {"y = neg(tanh(x, slope=2))",
       "tanh \"y\": unknown attribute \"slope\"; tanh takes none"},
      {"y = softmax(x, axis=[1])",
       "softmax \"y\": attribute axis must be an integer, got [1]"},
      {"y = softmax(x, axis=1, axis=0)",
       "softmax \"y\": attribute axis is given twice"},
      {"y = softmax(x, axis=2)", "softmax \"y\": f32[2,3] has no axis 2"},
      {"y = reshape(x)", "reshape \"y\": attribute dims is required"},
      {"y = reshape(x, dims=[4,-1])",
       "reshape \"y\": dims [4,-1] do not hold the 6 elements"},
      {"y = matmul(x, x)", "matmul \"y\": a has 3 columns but b has 2 rows"},
      {"y = matmul(x)", "matmul \"y\": takes the operands (a, b), got 1"},
      {"y = rms_norm(x, epsilon=1)",
       "rms_norm \"y\": takes the operands (x, scale), got 1"},
      {"y = layer_norm(x, x, x, 1, epsilon=1)",
       "layer_norm \"y\": epsilon is given twice"},
      {"y = rms_norm(x, x, epsilon=x)",
       "rms_norm \"y\": epsilon must be a number or a float scalar"},
      {"y = add(x, convert(x, to=f16))",
       "add \"y\": operands must have one element type"},
      {"weight 0.weight: f32",
       "expected a name, found 0.weight; one that starts with a digit needs "
       "quotes"},
      {"input \"a\\b\": f32", "in a quoted name, a backslash must come before"},
      {"output y, z = neg(x)", "output \"y\": an output is one value"},
      {"y = reshape(x, dims=[-1,-1])",
       "reshape \"y\": in dims [-1,-1], the size of -1 could be anything"},
      {"y = add(convert(x, to=i64), 9007199254740993.0)",
       "constant \"y\": the float 9007199254740992 may have been rounded"},
      {"y = add(convert(x, to=i64), -9223372036854775809)",
       "constant \"y\": the float -9223372036854775808 may have been rounded"},
      {"y = add(convert(x, to=i32), 9007199254740993)",
       "constant \"y\": i32 cannot hold 9007199254740993"},
      {"y = add(convert(x, to=i8), 0.5)", "constant \"y\": i8 cannot hold 0.5"},
      {"y = add(x, transpose(x, order=[1,0]))",
       "add \"y\": dims [2,3] and [3,2] do not broadcast"},
      {"y = slice(x, end=[2,4])",
       "slice \"y\": [0, 4) does not lie within axis 1"},
      {"y = gather(x, x)", "gather \"y\": indices must be integers"},
      {"y = conv(x, x)", "conv \"y\": x must be [N, C, spatial...]"},
      {"y = neg(x", "neg \"y\": expected \",\" or \")\""},
      {"y, z = neg(x)", "node \"y\": 2 names are given"},
      {"x = neg(x)", "\"x\" is defined twice"},
      {"ouput x", "\"ouput\" starts no statement; did you mean \"output\"?"},
      {"input y: f33[2]", "input \"y\": unknown type \"f33\""},
      {"input y: f32[-2]", "input \"y\": f32[-2] has a negative size"},
      {"input y: f32[99999999,99999999,9]",
       "input \"y\": f32[99999999,99999999,9] is past the limit"},
      {"input y: f32[2] strides[1,1]",
       "input \"y\": strides[1,1] of f32[2] must have one entry"},
      {"scalar y: f32[2]", "input \"y\": a scalar has no dims"},
      {"output x strides[1,1]",
       "output \"x\": strides[1,1] of f32[2,3] overlap"},
      {"output y = convert(x, to=f16) aliases x",
       "output \"y\": is f16[2,3], but aliases"},
      {"y = neg(x) $", "unexpected character '$'"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_ERROR(
        ParseGraph(absl::StrCat("# A comment.\ninput x: f32[2,3]\n", line)),
        kInvalidArgument, absl::StrCat("line 3: ", message));
  }
  EXPECT_ERROR(ParseGraph(""), kInvalidArgument, "no output");
  std::string deep = "y = ";
  for (int i = 0; i < 100000; ++i) deep += "neg(";
  EXPECT_ERROR(ParseGraph(deep), kInvalidArgument, "past the limit of 64");
}

TEST(LimitsTest, WhatIsPastOneIsRefused) {
  std::string chain = "input x0: f32\n";
  for (int i = 0; i < kMaxGraphItems; ++i)
    absl::StrAppend(&chain, "x", i + 1, " = neg(x", i, ")\n");
  EXPECT_ERROR(ParseGraph(chain), kInvalidArgument, "limit of 100000 nodes");
  EXPECT_ERROR(ParseGraph(std::string(kMaxTokens + 1, ',')), kInvalidArgument,
               "limit of 2000000");
  EXPECT_ERROR(ReadGraph(std::string(kMaxGraphBytes + 1, ' ')),
               kInvalidArgument, "limit of 16777216 bytes");
  EXPECT_ERROR(ParseGraph("input x: f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]"),
               kInvalidArgument, "16");
  EXPECT_ERROR(ReadFile("/dev/zero", [](std::string_view) { return 1 << 20; }),
               kInvalidArgument, "limit of 1048576 bytes");
}

TEST(GraphFormatsTest, NamesIdentifyNothingAndUnknownOpsAreRefused) {
  GraphBuilder b;
  const Value x = b.Input("x", kF32, {2});
  b.Output("y",
           b.Name(x + 1, "same") * b.Name(x + 2, "same") - (x + 3) * (x + 4));
  const Graph graph = std::move(b).Build().value();
  ExpectRoundTrips(graph);
  EXPECT_ERROR(
      ReadGraph(absl::StrReplaceAll(ToJson(graph), {{"\"sub\"", "\"warp\""}})),
      kInvalidArgument, "unknown op \"warp\"");
}

TEST(TextTest, EveryPrefixOfAGraphParsesOrIsRefused) {
  const std::string text = ReadFile("examples/attention.graph").value();
  for (size_t size = 0; size < text.size(); ++size) {
    const absl::Status status = ParseGraph(text.substr(0, size)).status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
  }
}

TEST(SafetensorsTest, ConvertsWhatFitsAndNamesWhatDoesNot) {
  const std::string bytes =
      ToSafetensors({{"a", Tensor({kBF16, {3}}, {1.5, -2, 300})},
                     {"b", Tensor({kI64, {2}}, {7, 1000})}});
  ASSERT_OK_AND_ASSIGN(const Safetensors file,
                       Safetensors::Parse(MappedFile(bytes)));
  const auto read = [&](const char* name, TensorType type) {
    return file.Read({.name = name, .type = std::move(type)});
  };
  EXPECT_THAT(read("a", {kF32, {3}})->ToDoubles(), ElementsAre(1.5, -2, 300));
  EXPECT_THAT(read("b", {kI32, {2}})->ToDoubles(), ElementsAre(7, 1000));
  EXPECT_ERROR(read("b", {kI8, {2}}), kInvalidArgument,
               "\"b\" holds a value that does not fit");
  EXPECT_ERROR(read("a", {kI32, {3}}), kInvalidArgument,
               "is bf16[3], but the graph declares i32[3]");
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_ERROR(Safetensors::Parse(MappedFile(bytes.substr(0, size))),
                 kInvalidArgument, "cut short");
  }
}

}  // namespace
}  // namespace sednn
