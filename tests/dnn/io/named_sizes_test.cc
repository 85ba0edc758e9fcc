// Named sizes in the stored forms of a graph.
#include "absl/strings/str_replace.h"
#include "dnn/io/graph_proto.h"
#include "dnn/io/text.h"
#include "dnn/shapes.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

constexpr std::string_view kEveryUse = R"(
  size batch in [0,8]
  size length in [1,512] example 16
  size nearest in [-5,5] example 2
  size rows = mul(batch, length)
  input x: f32[batch,length,6] strides[mul(length,8),8,1]
  input cache: f32[batch,4]
  flat = reshape(x, dims=[rows,-1])
  late = slice(flat, start=[div(rows,2),0])
  best = top_k(x, k=min(length,3), axis=1)
  size kept = dim(late, 0)
  require cmp_lt(kept, 2000)
  output y = add(mul(late, length), dim(best, 1)) strides[1,max(kept,1)]
  output next = add(cache, nearest) aliases cache)";

TEST(NamedSizesTest, GiveTheGraphThatNumbersWould) {
  const Graph sized = Parse(kEveryUse);
  EXPECT_THAT(sized.inputs()[0].type.dims, testing::ElementsAre(8, 16, 6));
  ASSERT_OK_AND_ASSIGN(
      const Graph graph,
      AtSizes(sized, {{"batch", 3}, {"length", 2}, {"nearest", -4}}));
  EXPECT_FALSE(graph.has_named_sizes());
  EXPECT_EQ(ToString(graph.sizing().values),
            "batch=3, kept=3, length=2, nearest=-4, rows=6");
  EXPECT_EQ(graph.Fingerprint(), Parse(R"(
    input x: f32[3,2,6] strides[16,8,1]
    input cache: f32[3,4]
    flat = reshape(x, dims=[6,6])
    late = slice(flat, start=[3,0])
    best = top_k(x, k=2, axis=1)
    output y = add(mul(late, 2), 2) strides[1,3]
    output next = add(cache, -4) aliases cache)")
                                     .Fingerprint());
}

TEST(NamedSizesTest, SurviveEveryForm) {
  const Graph sized = Parse(kEveryUse);
  const SizeValues sizes = {{"batch", 5}, {"length", 7}, {"nearest", 0}};
  for (const std::string& form :
       {ToText(sized), ToJson(sized), ToBinary(sized)}) {
    ASSERT_OK_AND_ASSIGN(const Graph read, ReadGraph(form));
    EXPECT_EQ(read.Fingerprint(), sized.Fingerprint());
    EXPECT_EQ(ToText(AtSizes(read, sizes).value()),
              ToText(AtSizes(sized, sizes).value()));
  }
}

TEST(NamedSizesTest, OnlyGraphsWithSizesTakeTheSecondVersion) {
  EXPECT_THAT(ToJson(Parse(kEveryUse)), testing::HasSubstr("\"version\":2"));
  EXPECT_THAT(ToJson(Parse("input x: f32[2]\noutput y = exp(x)")),
              testing::HasSubstr("\"version\":1"));
}

TEST(NamedSizesTest, ArePartOfTheFingerprint) {
  std::set<std::string> fingerprints;
  for (const auto& [range, dim, end] :
       {std::tuple("1,4", "n", "n"), std::tuple("2,4", "n", "n"),
        std::tuple("1,4", "4", "n"), std::tuple("1,4", "n", "4")}) {
    fingerprints.insert(
        Parse(absl::StrCat("size n in [", range, "]\ninput x: f32[", dim,
                           "]\noutput y = slice(x, end=[", end, "])"))
            .Fingerprint());
  }
  EXPECT_EQ(fingerprints.size(), 4);
}

TEST(NamedSizesTest, DivideAsPythonDoes) {
  const Graph sized = Parse(R"(
    size a in [-9,9]
    size b in [-9,9]
    size quotient = div(a, b)
    size rest = mod(a, b)
    output y = constant(value=0))");
  const auto at = [&](int a, int b) {
    return ToString(AtSizes(sized, {{"a", a}, {"b", b}})->sizing().values);
  };
  EXPECT_EQ(at(-7, 2), "a=-7, b=2, quotient=-4, rest=1");
  EXPECT_EQ(at(7, -2), "a=7, b=-2, quotient=-4, rest=-1");
  EXPECT_ERROR(AtSizes(sized, {{"a", 1}, {"b", 0}}), kInvalidArgument,
               "div(1, 0) divides by zero");
}

TEST(NamedSizesTest, ADefaultScaleFixesTheHeadSize) {
  constexpr std::string_view kAttention = R"(
    size head in [8,64]
    input q: f32[1,1,4,head]
    output o = attention(q, q, q$SCALE))";
  const auto at_16 = [&](std::string_view scale) {
    return AtSizes(Parse(absl::StrReplaceAll(kAttention, {{"$SCALE", scale}})),
                   {{"head", 16}});
  };
  EXPECT_ERROR(at_16(""), kInvalidArgument, "requires cmp_eq(head,64)");
  EXPECT_OK(at_16(", scale=0.25"));
}

TEST(NamedSizesTest, BadOnesAreRefused) {
  std::string doubling = "size s0 = n\n";
  for (int i = 0; i < 40; ++i)
    absl::StrAppendFormat(&doubling, "size s%d = max(s%d, s%d)\n", i + 1, i, i);
  const std::pair<std::string, std::string> cases[] = {
      {"size n in [1,2]", "size \"n\": is declared twice"},
      {"size f32 in [1,2]", "no type or number"},
      {"size \"a b\" in [1,2]", "a word of letters"},
      {"size m in [3,2]", "the range [3, 2] must hold its example"},
      {"size m in [1,2] example 3", "must hold its example, 3"},
      {"size m in [1,n]", "a range is two integers"},
      {"size m", "expected a range such as in [1,512]"},
      {"input z: f32[m]", "a size that is declared above"},
      {"weight z: f32[n]", "a weight is bound once"},
      {"e = exp(x)\ninput z: f32[dim(e,0)]", "dim needs an earlier value"},
      {"size m = dim(x, 1)", "dim: f32[4] has no axis 1"},
      {"size m = pow(n, 2)", "sizes have no function \"pow\""},
      {"size m = mul(n, 9223372036854775807)", "overflows 64 bits"},
      {"require cmp_lt(n, 4)", "does not hold at the sizes' examples"},
      {"z = convert(x, to=n)", "attribute to must be a type"},
      {doubling, "past the limit of 1000 parts"}};
  for (const auto& [line, message] : cases) {
    EXPECT_ERROR(ParseGraph(absl::StrCat("size n in [1,4]\ninput x: f32[n]\n",
                                         line, "\noutput y = x")),
                 kInvalidArgument, message);
  }
  EXPECT_ERROR(dnn::WithShapes(Parse(kEveryUse), {}), kInvalidArgument,
               "the graph has named sizes");
}

}  // namespace
}  // namespace sednn
