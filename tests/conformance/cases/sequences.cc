#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

// Both passes over 3 steps of 2 samples, with the names that a gradient check
// needs.
std::string BothWays(const RnnAttributes& rnn, int64_t inputs,
                     std::string_view more = "") {
  const RnnLayout layout = rnn.Layout(inputs).value();
  const int64_t passes = std::ssize(layout.layers);
  const bool lstm = rnn.has_cell();
  const std::string options = absl::StrCat(
      "h0=h0, ", lstm ? "c0=c0, " : "", more, "mode=", rnn.mode,
      ", hidden=", rnn.hidden, ", cell=", rnn.cell, ", layers=", rnn.layers,
      ", bidirectional=", rnn.bidirectional ? "true" : "false",
      ", skip_input=", rnn.skip_input ? "true" : "false",
      ", dropout=", rnn.dropout, "); ");
  const auto input = [](std::string_view name, const Dims& dims) {
    return Inputs(name, "$T" + ToString(dims));
  };
  return absl::StrCat(input("x", {3, 2, inputs}), input("p", {layout.size}),
                      input("dy", {3, 2, rnn.hidden * rnn.directions()}),
                      input("h0", {passes, 2, rnn.hidden}),
                      lstm ? input("c0", {passes, 2, layout.width}) : "",
                      "output y = rnn(x, p, ", options, "dx, dp, dh0",
                      lstm ? ", dc0" : "", " = rnn_backward(dy, x, p, ",
                      options, Outputs(lstm ? "dx dp dh0 dc0" : "dx dp dh0"));
}

}  // namespace

void AddSequences(Cases& c) {
  const std::string lengths = "lengths=add(iota(dims=[2]), 2), ";
  const std::pair<std::string, std::string> networks[] = {
      {"relu", BothWays({.mode = "relu", .hidden = 4, .skip_input = true}, 4)},
      {"tanh",
       BothWays({.mode = "tanh", .hidden = 3, .layers = 2, .dropout = 0.4}, 2,
                "state=iota(dims=[2], type=i64), ")},
      {"gru", BothWays({.mode = "gru", .hidden = 3, .bidirectional = true}, 5,
                       lengths)},
      {"lstm", BothWays({.hidden = 2, .cell = 3}, 4, lengths)}};
  for (const auto& [name, text] : networks) {
    c.Add("rnn_" + name, {name == "lstm" ? "bf16" : "f32"}, "", text);
    c.AddGradient("rnn_" + name, text);
  }
  c.AddGradient(
      "rnn_dropout",
      BothWays({.hidden = 2,
                .cell = 3,
                .layers = 3,
                .bidirectional = true,
                .dropout = 0.3},
               2, "state=iota(dims=[2], type=i64), fixed_lengths=[3,1], "));
  c.AddGradient(
      "rnn_deep",
      BothWays(
          {.hidden = 2, .layers = 2, .bidirectional = true, .skip_input = true},
          2, lengths));

  const std::pair<std::string, std::string> whole[] = {
      {"skipping",
       BothWays({.mode = "tanh", .hidden = 4, .skip_input = true}, 4)},
      {"tanh", BothWays({.mode = "tanh", .hidden = 3, .layers = 2}, 2)},
      {"gru",
       BothWays(
           {.mode = "gru", .hidden = 8, .layers = 2, .bidirectional = true},
           5)},
      {"lstm", BothWays({.hidden = 8, .layers = 2, .bidirectional = true}, 16)},
      {"padded", BothWays({.hidden = 4, .layers = 2, .bidirectional = true}, 3,
                          "fixed_lengths=[1,2], ")},
      {"projected", BothWays({.hidden = 2, .cell = 3, .layers = 2}, 4)}};
  for (const auto& [name, text] : whole) {
    c.Add("rnn_whole_" + name,
          {name == "gru"    ? "f64"
           : name == "lstm" ? "f16"
                            : "f32"},
          "cudnn_legacy:many", text);
  }
  for (const auto& [mode, size] :
       {std::pair("tanh", 12), {"gru", 36}, {"lstm", 48}}) {
    c.Add(absl::StrCat("rnn_from_zeros_", mode), {"f32"}, "cudnn_legacy:many",
          absl::StrFormat("input x: $T[3,4,2]; input p: $T[%2$d]; output y = "
                          "rnn(x, p, mode=%1$s, hidden=2); dx, dp, dh0 = "
                          "rnn_backward(x, x, p, mode=%1$s, hidden=2); ",
                          mode, size) +
              Outputs("dx dp dh0"));
  }
  const std::string relu = "input x: $T[3,4,2]; input p: $T[12]; output y = ";
  c.Add("rnn_relu_forward", {"f32"}, "cudnn_legacy",
        relu + "rnn(x, p, mode=relu, hidden=2)");
  c.Add("rnn_relu_at_zero", {"f32"}, "",
        "input dy: $T[3,4,2]; " + relu +
            "rnn_backward(dy, x, p, mode=relu, hidden=2)",
        {{"p", {1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0}}, {"x", {1, 0, -1}}});
  // The persistent kernels take this one.
  c.Add("rnn_wide", {"f16"}, "cudnn_legacy:many",
        Inputs("x dy", "$T[3,8,128]") + Inputs("p", "$T[132096]") +
            Inputs("dh dc", "$T[1,8,128]") +
            "y, h, c = rnn(x, p, hidden=128); dx, dp = rnn_backward(dy, x, p, "
            "dh=dh, dc=dc, hidden=128); " +
            Outputs("h c dp"));

  const std::string ctc = Inputs("x", "$T[6,3,4]") +
                          Inputs("labels", "i32[3,3]") +
                          Inputs("steps count", "i32[3]") +
                          "loss, grad = ctc_loss(x, labels, steps, count); ";
  const auto add_ctc = [&](std::string_view name, std::string_view type,
                           const std::string& text, const Case::Data& data) {
    c.Add(name, {type}, type == "f32" ? "fusion cudnn_legacy" : "fusion", text,
          data);
    c.cases.back().strict_numerics = type != "f32";
  };
  // A repeated label, no labels, and too few steps.
  for (const std::string_view type : {"f32", "f16"}) {
    add_ctc("ctc_loss", type, ctc + Outputs("loss grad"),
            {{"labels", {1, 1, 2, 9, 9, 9, 3, 3, 3}},
             {"steps", {6, 4, 4}},
             {"count", {3, 0, 3}}});
  }
  // The blank and no class as labels, and lengths past both ends.
  add_ctc("ctc_loss_out_of_range", "f32", ctc + Outputs("loss"),
          {{"labels", {1, 0, 2, 4, 1, 1, 3, 2, 1}},
           {"steps", {6, 6, 99}},
           {"count", {3, 1, 99}}});
  add_ctc("ctc_loss_empty", "f32", ctc + Outputs("loss grad"),
          {{"steps", {0, -1, 1}}, {"count", {0, 1, -1}}});
  add_ctc("ctc_loss_long", "f32",
          Inputs("x", "$T[24,5,29]") + Inputs("labels", "i32[5,9]") +
              Inputs("steps count", "i32[5]") +
              "loss, grad = ctc_loss(x, labels, steps, count); " +
              Outputs("loss grad"),
          {{"steps", {24, 20}}, {"count", {9, 4, 1}}});
  // One invalid sample beside valid ones, and only the gradient.
  add_ctc("ctc_loss_bad_label", "f32", ctc + Outputs("grad"),
          {{"labels", {1, 2, 2, 3, -1, 1, 3, 2, 1}},
           {"steps", {6, 5, 0}},
           {"count", {3, 2, 1}}});
  // More places than a block has threads, and a loss of thousands.
  c.Add("ctc_loss_large", {"f32"}, "fusion",
        Inputs("x", "$T[300,1,40]") + Inputs("labels", "i64[1,260]") +
            Inputs("steps count", "i64[1]") +
            "loss, grad = ctc_loss(x, labels, steps, count, blank=39); " +
            Outputs("loss grad"),
        {{"x", {9, -7, 0.3, 21, -1.7, 4.1, -13}},
         {"labels", {0, 5, 38, 7, 2, 2, 11, 5, 30, 1, 17}},
         {"steps", {300}},
         {"count", {260}}});
  c.AddGradient("ctc_loss", ctc +
                                "input dy: f64[3]; output y = loss; output dx "
                                "= mul(grad, reshape(dy, dims=[3,1]))");
  c.gradients.back().data = {{"labels", {1, 1, 2, 3, 2, 9, 3, 0, 0}},
                             {"steps", {6, 4, 1}},
                             {"count", {3, 2, 1}}};

  // Two steps of two numbers, from a corner of each sample.
  const std::string corner =
      "s = transpose(reshape(slice(pad(x, after=[0,2,1,2]), end=[$N,2,1,2]), "
      "dims=[$N,2,2]), order=[1,0,2]); ";
  c.AddSample("rnn",
              "input p: $T[36]; " + corner + "rnn(s, p, mode=gru, hidden=2)");
  c.AddSample("rnn_backward", "input p: $T[12]; " + corner +
                                  "rnn_backward(s, s, p, mode=relu, hidden=2)");
  c.AddSample("ctc_loss",
              "input l: i32[$N,1]; input n: i32[$N]; input m: i32[$N]; " +
                  corner + "ctc_loss(s, l, n, m)");
}

}  // namespace sednn
