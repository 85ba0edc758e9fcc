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
      "rnn_deep",
      BothWays(
          {.hidden = 2, .layers = 2, .bidirectional = true, .skip_input = true},
          2, lengths));

  const std::string ctc = Inputs("x", "$T[6,3,4]") +
                          Inputs("labels", "i32[3,3]") +
                          Inputs("steps count", "i32[3]") +
                          "loss, grad = ctc_loss(x, labels, steps, count); ";
  // A repeated label, no labels, and too few steps.
  c.Add("ctc_loss", {"f32", "f16"}, "", ctc + Outputs("loss grad"),
        {{"labels", {1, 1, 2, 9, 9, 9, 3, 3, 3}},
         {"steps", {6, 4, 4}},
         {"count", {3, 0, 3}}});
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
