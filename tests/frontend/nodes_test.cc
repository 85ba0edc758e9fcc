// The C++ spelling of the nodes. tests/python/frontend_api covers their rules.
#include <cmath>

#include "tests/frontend/script.h"

namespace sednn::frontend_test {
namespace {

using enum fe::PointwiseMode_t;
using enum fe::error_code_t;
using namespace fe::graph;

TEST(NodesTest, EveryPointwiseModeIsAnOp) {
  for (int mode = 1; mode <= static_cast<int>(RECIPROCAL); ++mode) {
    int forms = 0;
    for (int operands = 1; operands <= 3; ++operands) {
      Script s;
      const auto x = s.Input({1}, {1}), z = s.Input({1}, {1});
      const auto op = Mode(static_cast<fe::PointwiseMode_t>(mode)).set_axis(0);
      const auto y = operands == 1   ? s.pointwise(x, op)
                     : operands == 2 ? s.pointwise(x, z, op)
                                     : s.pointwise(x, x, x, op);
      y->set_output(true);
      forms += s.validate().is_good();
    }
    EXPECT_EQ(forms, 1) << "mode " << mode;
  }
}

TEST(NodesTest, PointwiseNodesTakeTheirOptionsAndOperandsInOrder) {
  Script s;
  const auto x = s.Input({3}, {-2, 1, 9});
  const auto dy = s.Input({3}, {5, 6, 7});
  const auto relu = s.pointwise(
      x, Mode(RELU_FWD).set_relu_lower_clip_slope(0.5).set_relu_upper_clip(6));
  const auto elu = s.pointwise(x, Mode(ELU_FWD).set_elu_alpha(2));
  const auto dx = s.pointwise(dy, x, Mode(RELU_BWD));
  const auto mask = s.pointwise(x, s.tensor(0.0f), Mode(CMP_GT));
  const auto chosen = s.pointwise(x, dy, mask, Mode(BINARY_SELECT));
  const auto same = s.pointwise(dy, dy, Mode(IDENTITY));
  ASSERT_GOOD(s.Run({relu, elu, dx, chosen, same}));
  EXPECT_THAT(s.buffers[same], Near({5, 6, 7}));
  EXPECT_THAT(s.buffers[relu], Near({-1, 1, 6}));
  EXPECT_THAT(s.buffers[elu], Near({2 * std::expm1(-2.0f), 1, 9}));
  EXPECT_THAT(s.buffers[dx], Near({0, 6, 7}));
  EXPECT_THAT(s.buffers[chosen], Near({5, 1, 9}));
}

TEST(NodesTest, AConvolutionAndItsGradients) {
  Script s;
  const auto x = s.Input({1, 1, 1, 3}, {1, 2, 3});
  const auto w = s.Input({1, 1, 1, 2}, {1, 10});
  const auto dy = s.Input({1, 1, 1, 2}, {1, 2});
  const auto y = s.conv_fprop(
      x, w, Conv_fprop_attributes().set_padding({0, 1}).set_stride({1, 2}));
  const auto dx = s.conv_dgrad(dy, w, {});
  const auto dw = s.conv_wgrad(dy, x, {});
  dx->set_dim(x->get_dim());
  dw->set_dim(w->get_dim());
  ASSERT_GOOD(s.Run({y, dx, dw}));
  EXPECT_THAT(s.buffers[y], Near({10, 32}));
  EXPECT_THAT(s.buffers[dx], Near({1, 12, 20}));
  EXPECT_THAT(s.buffers[dw], Near({5, 8}));
}

TEST(NodesTest, ViewsAndReductions) {
  Script s;
  const auto x = s.Input({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto part = s.slice(
      x, Slice_attributes().set_slices({{0, 2}, {0, 3}}).set_strides({1, 2}));
  const auto turned =
      s.transpose(part, Transpose_attributes().set_permutation({1, 0}));
  const auto flat =
      s.reshape(turned, Reshape_attributes().set_dim({1, 4}).set_reshape_mode(
                            fe::ReshapeMode_t::LOGICAL));
  const auto sum =
      s.reduction(x, Reduction_attributes().set_mode(fe::ReductionMode_t::ADD));
  sum->set_dim({1, 3});
  const auto y =
      s.concatenate({flat, sum}, Concatenate_attributes().set_axis(1));
  ASSERT_GOOD(s.Run({y}));
  EXPECT_THAT(s.buffers[y], Near({1, 4, 3, 6, 5, 7, 9}));
}

TEST(NodesTest, ResamplingPools) {
  using enum fe::ResampleMode_t;
  const auto window = [](fe::ResampleMode_t mode) {
    return Resample_attributes()
        .set_resampling_mode(mode)
        .set_window({1, 2})
        .set_stride({1, 2})
        .set_pre_padding({0, 1})
        .set_post_padding({0, 0});
  };
  Script s;
  const auto x = s.Input({1, 1, 1, 3}, {-4, 8, 2});
  const auto [most, index] =
      s.resample(x, window(MAXPOOL).set_generate_index(true));
  const auto [with, none] = s.resample(x, window(AVGPOOL_INCLUDE_PADDING));
  const auto without = s.resample(x, window(AVGPOOL_EXCLUDE_PADDING))[0];
  std::vector<int8_t> indices(2, -1);
  s.pack[index] = indices.data();
  ASSERT_GOOD(s.Run({most, index, with, without}));
  EXPECT_THAT(s.buffers[most], Near({-4, 8}));
  EXPECT_THAT(indices, testing::ElementsAre(1, 0));
  EXPECT_THAT(s.buffers[with], Near({-2, 5}));
  EXPECT_THAT(s.buffers[without], Near({-4, 5}));
  EXPECT_EQ(none, nullptr);
  s.resample(x, window(MAXPOOL).set_padding_mode(fe::PaddingMode_t::ZERO_PAD));
  EXPECT_THAT(s.validate(), Fails(GRAPH_NOT_SUPPORTED, "only NEG_INF_PAD"));
}

TEST(NodesTest, AWindowMayHoldNothingButPadding) {
  using enum fe::ResampleMode_t;
  Script s;
  const auto x = s.Input({1, 1, 1, 3}, {-4, -8, 2});
  auto options = Resample_attributes()
                     .set_window({1, 2})
                     .set_stride({1, 2})
                     .set_pre_padding({0, 3})
                     .set_post_padding({0, 0});
  const auto most = s.resample(x, options.set_resampling_mode(MAXPOOL))[0];
  const auto mean =
      s.resample(x, options.set_resampling_mode(AVGPOOL_INCLUDE_PADDING))[0];
  ASSERT_GOOD(s.Run({most, mean}));
  EXPECT_EQ(s.buffers[most], (Floats{-INFINITY, -4, 2}));
  EXPECT_THAT(s.buffers[mean], Near({0, -2, -3}));
}

TEST(NodesTest, BilinearResamplingDoublesAnImage) {
  struct CudnnsFraction {
    int64_t numerator, denominator;
  };
  const CudnnsFraction half = {1, 2};
  const auto doubling = Resample_attributes()
                            .set_resampling_mode(fe::ResampleMode_t::BILINEAR)
                            .set_padding_mode(fe::PaddingMode_t::EDGE_VAL_PAD)
                            .set_window({2, 2})
                            .set_stride({half, half})
                            .set_pre_padding(std::vector{half, half})
                            .set_post_padding({{1, 1}, {2, 2}});
  Script s;
  const auto y = s.resample(s.Input({1, 1, 2, 2}, {0, 2, 8, 14}), doubling)[0];
  ASSERT_GOOD(s.Run({y}));
  EXPECT_THAT(s.buffers[y],
              Near({0, 1, 2, 2, 4, 6, 8, 8, 8, 11, 14, 14, 8, 11, 14, 14}));

  const auto validate = [](const Resample_attributes& options) {
    Script other;
    other.resample(other.Input({1, 1, 2, 2}, {}), options)[0]->set_output(true);
    return other.validate();
  };
  const auto copy = [&] { return Resample_attributes(doubling); };
  using enum fe::ResampleMode_t;
  EXPECT_THAT(validate(copy().set_stride({{1, 3}, {1, 3}})),
              Fails(GRAPH_NOT_SUPPORTED, "the only interpolation"));
  EXPECT_THAT(validate(copy().set_resampling_mode(NEAREST)),
              Fails(GRAPH_NOT_SUPPORTED, "the only interpolation"));
  EXPECT_THAT(validate(copy().set_resampling_mode(MAXPOOL)),
              Fails(GRAPH_NOT_SUPPORTED, "a whole stride"));
  EXPECT_THAT(validate(copy().set_window({{2, 0}, {2, 1}})),
              Fails(INVALID_VALUE, "denominator"));
}

// [1 + 2i, 3 - i] times the columns [i, 2] and [1 + i, -1 + 2i].
TEST(NodesTest, AComplexProduct) {
  Script s;
  s.set_io_data_type(fe::DataType_t::COMPLEX_FP32);
  const auto a = s.Input({1, 1, 2}, {1, 2, 3, -1});
  const auto b = s.Input({1, 2, 2}, {0, 1, 2, 0, 1, 1, -1, 2}, {4, 1, 2});
  const auto c = s.matmul(a, b, {});
  Floats product(4);
  s.pack[c] = product.data();
  ASSERT_GOOD(s.Run({c}));
  EXPECT_THAT(product, Near({4, -1, -2, 10}));
  EXPECT_EQ(c->get_data_type(), fe::DataType_t::COMPLEX_FP32);
  b->set_data_type(fe::DataType_t::FLOAT);
  EXPECT_THAT(s.validate(), Fails(GRAPH_NOT_SUPPORTED, "buffer of COMPLEX"));
}

TEST(NodesTest, ABatchNormTakesUpToEightPeers) {
  Script s;
  const auto x = s.Input({1, 1, 1, 1}, {1});
  s.batchnorm(
      x, x, x,
      Batchnorm_attributes().set_epsilon(x).set_peer_stats(std::vector(9, x)));
  EXPECT_THAT(s.validate(), Fails(GRAPH_NOT_SUPPORTED, "peer_stats"));
}

TEST(NodesTest, ALayerNormAndItsGradients) {
  Script s;
  const auto x = s.Input({1, 2}, {1, 5});
  const auto scale = s.Input({1, 2}, {2, 3});
  const auto [y, mean, inv_std] =
      s.layernorm(x, scale, s.Input({1, 2}, {10, 20}),
                  Layernorm_attributes()
                      .set_forward_phase(fe::NormFwdPhase_t::TRAINING)
                      .set_epsilon(12.0f));
  const auto [dx, dscale, dbias] = s.layernorm_backward(
      s.Input({1, 2}, {1, 0}), x, scale,
      Layernorm_backward_attributes().set_saved_mean_and_inv_variance(mean,
                                                                      inv_std));
  ASSERT_GOOD(s.Run({y, inv_std, dx, dscale, dbias}));
  EXPECT_THAT(s.buffers[y], Near({9, 21.5}));
  EXPECT_THAT(s.buffers[inv_std], Near({0.25}));
  EXPECT_THAT(s.buffers[dx], Near({0.1875, -0.1875}));
  EXPECT_THAT(s.buffers[dscale], Near({-0.5, 0}));
  EXPECT_THAT(s.buffers[dbias], Near({1, 0}));
}

// x has the mean 3 and the variance 4, so with epsilon its deviation is 4.
TEST(NodesTest, ABatchNormInParts) {
  Script s;
  const auto channel = [&](float value) {
    return s.Input({1, 1, 1, 1}, {value});
  };
  const auto x = s.Input({2, 1, 1, 1}, {1, 5});
  const auto scale = channel(2);
  const auto [sum, squares] = s.genstats(x, {});
  const auto forward = s.bn_finalize(
      sum, squares, scale, channel(10), s.tensor(12.0f), s.tensor(int64_t{2}),
      BN_finalize_attributes().set_previous_running_stats(
          channel(1), channel(2), s.tensor(0.5f)));
  const auto backward = s.dbn_weight(s.Input({2, 1, 1, 1}, {1, 0}), x,
                                     forward[2], forward[3], scale, {});
  std::vector outputs(forward.begin(), forward.end());
  outputs.insert(outputs.end(), backward.begin(), backward.end());
  ASSERT_GOOD(s.Run(outputs));
  Floats got;
  for (const auto& output : outputs) got.push_back(s.buffers[output].at(0));
  EXPECT_THAT(got,
              Near({0.5, 8.5, 3, 0.25, 2, 5, -0.5, 1, 0.5, 0.03125, -0.34375}));
}

// With q = 0, the probabilities are the softmax of what is added to the scores.
TEST(NodesTest, AttentionTakesMasksAndAScoreModification) {
  const auto attend = [](SDPA_attributes options) {
    Script s;
    const auto k = s.Input({1, 1, 3, 1}, {3, 6, 12});
    const auto o = s.sdpa(s.Input({1, 1, 2, 1}, {0, 0}), k, k,
                          options.set_generate_stats(false))[0];
    EXPECT_GOOD(s.Run({o}));
    return s.buffers[o];
  };
  EXPECT_THAT(attend(SDPA_attributes().set_causal_mask(false)), Near({7, 7}));
  EXPECT_THAT(attend(SDPA_attributes().set_causal_mask(true)), Near({3, 4.5}));
  EXPECT_THAT(attend(SDPA_attributes()
                         .set_causal_mask_bottom_right(true)
                         .set_sliding_window_length(2)),
              Near({4.5, 9}));
  const auto by_key = [](const std::shared_ptr<fe::graph::Graph>& g,
                         fe::graph::Graph::In score) {
    const auto key = g->pointwise(score, Mode(GEN_INDEX).set_axis(3));
    const auto bias = g->pointwise(key, g->tensor(std::log(2.0f)), Mode(MUL));
    return g->pointwise(score, bias, Mode(ADD));
  };
  EXPECT_THAT(attend(SDPA_attributes().set_score_mod(by_key)), Near({9, 9}));
}

// The probabilities are 1 / 2.
TEST(NodesTest, ADropoutMaskAndItsScaleGoInEitherOrder) {
  Script s;
  const auto q = s.Input({1, 1, 1, 1}, {0}), v = s.Input({1, 1, 2, 1}, {4, 10});
  const auto mask = s.Input({1, 1, 1, 2}, {0, 1}), scale = s.tensor(3.0f);
  auto options = SDPA_attributes().set_generate_stats(false);
  const auto o = s.sdpa(q, v, v, options.set_dropout(mask, scale))[0];
  const auto swapped = s.sdpa(q, v, v, options.set_dropout(scale, mask))[0];
  ASSERT_GOOD(s.Run({o, swapped}));
  EXPECT_THAT(s.buffers[o], Near({15}));
  EXPECT_THAT(s.buffers[swapped], Near({15}));
}

// The probabilities are 1 / 2, so the scores' gradients are -do and do.
TEST(NodesTest, TheGradientOfABiasIsSummedToItsOwnDims) {
  Script s;
  const auto rows = [&](const Floats& data) {
    return s.Input({2, 2, std::ssize(data) / 4, 1}, data);
  };
  const auto v = rows({2, 6, 2, 6, 2, 6, 2, 6});
  const auto by_head = s.Input({1, 2, 1, 2}, Floats(4));
  s.sdpa_backward(rows(Floats(4)), v, v, rows(Floats(4, 4)),
                  rows({1, 2, 10, 20}), rows(Floats(4, std::log(2.0f))),
                  SDPA_backward_attributes()
                      .set_bias(s.Input({2, 1, 1, 2}, Floats(4)))
                      .set_dbias(by_head));
  ASSERT_GOOD(s.Run({by_head}));
  EXPECT_THAT(s.buffers[by_head], Near({-11, 11, -22, 22}));
}

// q, k and v interleave in one buffer, and so do their gradients. The
// probabilities are 1 / 2, so the scores' gradients are -1 and 1.
TEST(NodesTest, AttentionsGradientsShareABuffer) {
  Script s;
  const Integers dims = {1, 1, 2, 1};
  const Integers strides = {6, 1, 3, 1};
  Floats qkv = {0, 1, 2, 0, 4, 6};
  Floats gradients(6, NAN);
  const auto part = [&](int i) {
    const auto tensor = s.Input(dims, {}, strides);
    s.pack[tensor] = &qkv[i];
    return tensor;
  };
  const auto scale = s.Input({1, 1, 1, 1}, {0.5});
  scale->set_is_pass_by_value(true);
  const auto results = s.sdpa_backward(
      part(0), part(1), part(2), s.Input(dims, {4, 4}), s.Input(dims, {1, 1}),
      s.Input(dims, Floats(2, std::log(2.0f))),
      SDPA_backward_attributes().set_attn_scale(scale));
  for (int i = 0; i < 3; ++i) {
    results[i]->set_dim(dims).set_stride(strides);
    s.pack[results[i]] = &gradients[i];
  }
  ASSERT_GOOD(s.Run({results.begin(), results.end()}));
  EXPECT_THAT(gradients, Near({1.5, 0, 1, 1.5, 0, 1}));
}

// The scores are 0 and the bias is 2 for both keys, so the scores' gradients
// are again -1 and 1, times the slope of the cap.
TEST(NodesTest, ASoftCapScalesTheGradients) {
  Script s;
  const auto rows = [&](const Floats& data) {
    return s.Input({1, 1, std::ssize(data), 1}, data);
  };
  const auto cap = s.tensor(4.0f);
  attn::score_modifiers::Softcap soft;
  const auto options =
      SDPA_backward_attributes()
          .set_score_mod([&](const std::shared_ptr<fe::graph::Graph>& g,
                             fe::graph::Graph::In score) {
            return soft.forward(
                g, attn::score_modifiers::bias(g, score, g->tensor(2.0f)), cap);
          })
          .set_score_mod_bprop([&](const std::shared_ptr<fe::graph::Graph>& g,
                                   fe::graph::Graph::In dy) {
            return soft.backward(g, dy, cap);
          });
  const float tanh = std::tanh(0.5f);
  const auto dq =
      s.sdpa_backward(rows({0}), rows({1, 4}), rows({2, 6}), rows({4}),
                      rows({1}), rows({4 * tanh + std::log(2.0f)}), options)[0];
  ASSERT_GOOD(s.Run({dq}));
  EXPECT_THAT(s.buffers[dq], Near({3 * (1 - tanh * tanh)}));
}

TEST(NodesTest, AFaultInTheArgumentsWaitsForTheNextStage) {
  Script s;
  const auto y = s.matmul(s.Input({1, 1}, {1}), nullptr,
                          Matmul_attributes().set_name("mm"));
  EXPECT_THAT(s.Run({y}), Fails(INVALID_VALUE, "matmul \"mm\": needs B"));
  EXPECT_THAT(s.print(), testing::HasSubstr("needs B"));

  Script other;
  const auto x = other.Input({1, 1}, {1});
  other.matmul(x, x, Matmul_attributes().set_m_override(x));
  EXPECT_THAT(other.validate(), Fails(GRAPH_NOT_SUPPORTED, "m_override"));
}

}  // namespace
}  // namespace sednn::frontend_test
