// How engines read a piece.
#include "absl/strings/str_join.h"
#include "dnn/compiler/piece/gemm_view.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

Piece PieceOf(std::string_view text) {
  const Graph graph =
      Parse(absl::StrCat("input x: f32[4,4]\ninput w: f32[4,4]\ninput b: "
                         "f32[4]\ninput i: i32[4]\n",
                         text));
  return {graph, std::vector(graph.ports().size(), kFullAlignment)};
}

std::string Names(const std::vector<const Node*>& nodes) {
  return absl::StrJoin(nodes, " ", [](std::string* text, const Node* node) {
    absl::StrAppend(text, node->op.name());
  });
}

TEST(AnchorViewTest, SortsOpsIntoProloguesAndAnEpilogue) {
  const Piece piece = PieceOf(R"(
    bias = exp(b)
    shared = abs(x)
    output p = matmul(mul(shared, 2), neg(shared))
    output y = reduce_sum(transpose(add(p, bias), order=[1,0]), axes=[0])
    output z = scatter(w, i, p))");
  ASSERT_OK_AND_ASSIGN(const AnchorView view, AnchorView::Of(piece));
  EXPECT_EQ(view.anchor().op.name(), "matmul");
  EXPECT_EQ(Names(view.prologue(0)), "abs mul");
  EXPECT_EQ(Names(view.prologue(1)), "abs neg");
  EXPECT_EQ(Names(view.epilogue()), "exp add transpose reduce_sum scatter");
}

TEST(AnchorViewTest, AnUpdateHasTheLoopThatItEndsAsAPrologue) {
  ASSERT_OK_AND_ASSIGN(
      const AnchorView view,
      AnchorView::Of(PieceOf("output y = scatter(w, i, relu(exp(x)))")));
  EXPECT_EQ(view.anchor().op.name(), "scatter");
  EXPECT_EQ(Names(view.prologue(0)) + Names(view.epilogue()), "");
  EXPECT_EQ(Names(view.prologue(2)), "exp relu");
}

TEST(AnchorViewTest, ReadsAChainWithEitherOrderOfOperands) {
  const Piece piece = PieceOf("output y = relu(sub(x, add(matmul(x, w), b)))");
  ASSERT_OK_AND_ASSIGN(const auto links, AnchorView::Of(piece)->AsChain());
  ASSERT_EQ(links.size(), 3);
  EXPECT_EQ(piece.OperandOf(links[0].other), 2);
  EXPECT_EQ(piece.OperandOf(links[1].other), 0);
  EXPECT_EQ(links[2].other, kNone);
  EXPECT_EQ(links[2].name(), "relu");
}

TEST(AnchorViewTest, SaysWhatIsNoChain) {
  for (const auto& [text, reason] :
       {std::pair("output y = matmul(x, exp(w))", "exp before matmul"),
        {"output y = softmax(matmul(x, w))", "softmax after matmul"},
        {"output y = add(matmul(x, w), exp(b))", "exp of another shape"},
        {"p = matmul(x, w)\noutput y = mul(p, tanh(p))", "which tanh breaks"},
        {"output p = matmul(x, w)\noutput y = relu(p)", "does not store"}}) {
    EXPECT_ERROR(AnchorView::Of(PieceOf(text))->AsChain(), kUnimplemented,
                 reason);
  }
  EXPECT_ERROR(AnchorView::Of(PieceOf("output y = matmul(matmul(x, w), w)")),
               kUnimplemented, "another matmul");
}

// Multiplies as BLAS would, and compares with the reference's convolution.
TEST(GemmViewTest, EachPassOfAPointwiseConvolutionIsAProduct) {
  for (const std::string_view pass :
       {"conv(x, w) strides[84,1,28,7]",
        "conv_dgrad(y, w, input=[2,5,3,4]) strides[60,1,20,5]",
        "conv_wgrad(x, y, filter=[7,5,1,1])"}) {
    const Graph graph = Parse(absl::StrCat(R"(
      input x: f64[2,5,3,4] strides[60,1,20,5]
      input y: f64[2,7,3,4] strides[84,1,28,7]
      input w: f64[7,5,1,1]
      output z = )",
                                           pass));
    const Piece piece = {graph, std::vector(4, kFullAlignment)};
    ASSERT_OK_AND_ASSIGN(const GemmView view,
                         GemmView::Of(piece, AnchorView::Of(piece).value()));
    std::vector<Tensor> tensors = RandomInputs(graph).MakeAll();
    tensors.push_back(EvaluateInF64(graph, tensors)->at(0));
    // The element that lies at this place of the port's memory.
    const auto at = [&](ValueId id, GemmView::Strides s, int64_t row,
                        int64_t column) {
      const int operand = piece.OperandOf(id);
      const Port& port = piece.port(operand);
      const int64_t offset = row * s.row + column * s.column;
      int64_t index = 0;
      for (int axis = 0; axis < 4; ++axis) {
        const int64_t size = port.type.dims[axis];
        index =
            index * size + (size > 1 ? offset / port.strides[axis] % size : 0);
      }
      return tensors[operand].ToDoubles()[index];
    };
    EXPECT_EQ(view.m * view.n, graph.outputs()[0].type.elements());
    for (int64_t i = 0; i < view.m * view.n; ++i) {
      const auto [row, column] = std::div(i, view.n);
      double sum = 0;
      for (int64_t k = 0; k < view.k; ++k) {
        sum += at(view.a_value, view.a, row, k) *
               at(view.b_value, view.b, k, column);
      }
      ASSERT_NEAR(sum,
                  at(graph.outputs()[0].value,
                     view.epilogue.at(graph.outputs()[0].value), row, column),
                  1e-12)
          << pass;
    }
  }
}

}  // namespace
}  // namespace sednn
