#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/conformance/cases/cases.h"

namespace sednn {

namespace {

// A norm's name, and the dims of x, of its parameters and of its statistics.
struct Shapes {
  std::string norm;
  Dims x;
  Dims parameters;
  Dims statistics;
};

void AddNorm(Cases& c, const Shapes& s) {
  const bool image = s.x.size() == 4;
  const bool rms = s.norm == "rms_norm";
  const std::string layout = image ? ChannelsLast(s.x) : "";
  const std::string x =
      Inputs("x dy", absl::StrCat("$T", ToString(s.x), layout));
  const std::string parameters = Inputs("s b", "f32" + ToString(s.parameters));
  const std::string statistics = rms ? "r" : "m, r";
  const std::string forward = absl::StrCat("y, ", statistics, " = ", s.norm,
                                           "(x, s, b); output y", layout, "; ");
  const std::string backward =
      absl::StrCat("dx, ds, db = ", s.norm, "_backward(dy, x, s, ", statistics,
                   "); output dx", layout, "; ");
  c.Add(s.norm + "_alone", {"f16"}, "fusion cudnn", x + parameters + forward);
  c.Add(s.norm + "_training", {"bf16", "f32"}, "fusion cudnn",
        x + parameters + forward + Outputs(rms ? "r" : "m r"));
  const std::string given =
      x + parameters + Inputs("m r", "f32" + ToString(s.statistics));
  c.Add(s.norm + "_backward", {"bf16", "f32"}, "fusion:many cudnn:lax",
        given + backward + Outputs("ds db"));
  c.Add(s.norm + "_backward_in_x", {"f16"}, "fusion cudnn", given + backward);

  // Small enough for finite differences.
  const auto small = [](Dims dims) {
    for (int64_t& size : dims) size = std::min<int64_t>(size, 3);
    return ToString(dims);
  };
  c.AddGradient(s.norm, absl::StrCat(Inputs("x dy", "f64" + small(s.x)),
                                     Inputs("s b", "f64" + small(s.parameters)),
                                     "y, ", statistics, " = ", s.norm,
                                     "(x, s, b); dx, ds, db = ", s.norm,
                                     "_backward(dy, x, s, ", statistics, "); ",
                                     Outputs("y dx ds db")));
}

void AddBatchNorms(Cases& c) {
  const Dims dims = {4, 32, 7, 9};
  const std::string out = ChannelsLast(dims) + "; ";
  const std::string in =
      Inputs("x z dy", "$T" + ToString(dims) + ChannelsLast(dims)) +
      Inputs("s b m r", "f32[32]");
  const std::string forward =
      in +
      "scalar f: f32; n, mean, inv, m2, v2 = batch_norm(x, s, b, "
      "running_mean=m, running_variance=r, momentum=f); "
      "output m2 aliases m; output v2 aliases r; " +
      Outputs("mean inv");
  const std::string mask =
      "; output mask = convert(cmp_gt(y, 0), to=b1)" + out + "output y" + out;
  c.Add("batch_norm_running", {"f16", "f32"}, "fusion cudnn",
        forward + "output n" + out);
  c.Add("batch_norm_relu", {"bf16"}, "fusion cudnn",
        forward + "output y = relu(n)" + out);
  c.Add("batch_norm_add_relu", {"f16"}, "fusion cudnn",
        forward + "output y = relu(add(z, n))" + out);
  c.Add("batch_norm_relu_mask", {"bf16"}, "fusion cudnn:lax",
        forward + "y = relu(n)" + mask);
  c.Add("batch_norm_add_relu_mask", {"f16", "bf16", "f32"}, "fusion cudnn:lax",
        forward + "y = relu(add(n, z))" + mask);
  c.Add("batch_norm_forgets_nan", {"f32"}, "fusion",
        Inputs("x", "$T[4,3,5]") + Inputs("s b m r", "f32[3]") +
            "y, mean, inv, m2, v2 = batch_norm(x, s, b, running_mean=m, "
            "running_variance=r, momentum=1); " +
            Outputs("y m2 v2"),
        {{"m", {NAN}}, {"r", {NAN}}});
  c.Add("batch_norm_of_a_matrix", {"bf16"}, "fusion cudnn",
        "input x: $T[50,16]; " + Inputs("s b", "f32[16]") +
            "output y = batch_norm(x, s, b)");

  const std::string backward =
      "; dx, ds, db = batch_norm_backward(dz, x, s, m, r); " +
      Outputs("ds db") + "output dx" + out;
  const std::string masked =
      in + "input mask: b1" + ToString(dims) + out + "dz = select(mask, dy, 0)";
  c.Add("batch_norm_backward_mask", {"bf16"}, "fusion cudnn:lax",
        masked + backward);
  c.Add("batch_norm_backward_mask_residual", {"f16", "f32"},
        "fusion:many cudnn:lax", masked + backward + "output dz" + out);
  c.Add("batch_norm_backward_relu", {"f16"}, "fusion:many cudnn:lax",
        in + "dz = relu_backward(dy, batch_norm_apply(x, s, b, m, r))" +
            backward);
  c.Add("batch_norm_apply", {"f16"}, "fusion cudnn",
        in + "output y = batch_norm_apply(x, s, b, m, r)" + out);
  c.Add("genstats", {"f16", "f64"}, "fusion",
        in + "sum, squares = genstats(x); " + Outputs("sum squares"));
  c.Add("dbn_weight", {"bf16"}, "fusion",
        in + "g, h, i, j, k = dbn_weight(dy, x, s, m, r); " +
            Outputs("g h i j k"));
  c.Add("bn_finalize", {"f32"}, "fusion cudnn",
        Inputs("sum squares s b m v", "$T[32]") +
            "g, h, i, j, k, l = bn_finalize(sum, squares, s, b, "
            "running_mean=m, running_variance=v, count=10); " +
            Outputs("g h i j") + "output k aliases m; output l aliases v");
  c.AddGradient(
      "dbn_weight",
      Inputs("x dy", "f64[3,4,2]") + Inputs("s b", "f64[4]") +
          "sum, squares = genstats(x); g, h, m, r = bn_finalize(sum, squares, "
          "s, b, count=6); "
          "output y = add(mul(x, reshape(g, dims=[4,1])), reshape(h, "
          "dims=[4,1])); "
          "ds, db, p, q, t = dbn_weight(dy, x, s, m, r); output ds; output db; "
          "output dx = add(add(mul(dy, reshape(p, dims=[4,1])), mul(x, "
          "reshape(q, dims=[4,1]))), reshape(t, dims=[4,1]))");
}

void AddGroupNorms(Cases& c) {
  const auto training = [](std::string_view x, int channels, int groups) {
    return absl::StrCat(Inputs("x dy", std::string(x)),
                        Inputs("s b", absl::StrCat("$T[", channels, "]")),
                        "y, m, r = group_norm(x, s, b, groups=", groups,
                        "); dx, ds, db = group_norm_backward(dy, x, s, m, r); ",
                        Outputs("y dx ds db"));
  };
  const Dims image = {3, 12, 5, 7};
  c.Add("group_norm", {"f32", "bf16"}, "fusion:many",
        training("$T" + ToString(image), 12, 3) + Outputs("m r"));
  c.Add("group_norm_channels_last", {"f32"}, "fusion:many",
        training("$T" + ToString(image) + ChannelsLast(image), 12, 4));
  c.Add("group_norm_of_a_matrix", {"f32"}, "fusion:many",
        training("$T[5,24]", 24, 2));
  c.Add("group_norm_far_from_zero", {"f32"}, "fusion:many",
        "input x: $T[2,4,32]; " + Inputs("s b", "$T[4]") +
            "output y = group_norm(x, s, b, groups=2)",
        {{"x", {9999, 10001}}});
  c.AddGradient("group_norm", absl::StrReplaceAll(training("f64[2,6,3]", 6, 2),
                                                  {{"$T", "f64"}}));
}

void AddSamples(Cases& c) {
  const auto add = [&](const std::string& norm, const std::string& parameters,
                       const std::string& statistics) {
    c.AddSample(norm, absl::StrCat(Inputs("s b", "f32" + parameters), norm,
                                   "(x, s, b)"));
    c.AddSample(norm + "_backward",
                absl::StrCat("input dy: $T$D; input s: $T", parameters, "; ",
                             Inputs("m r", "f32" + statistics), norm,
                             "_backward(dy, x, s, ",
                             norm == "rms_norm" ? "" : "m, ", "r)"));
  };
  add("layer_norm", "[$H,$W]", "[$N,$C,1,1]");
  add("rms_norm", "[$W]", "[$N,$C,$H,1]");
  add("adaptive_layer_norm", "[$N,1,1,$W]", "[$N,$C,$H,1]");
  add("instance_norm", "[$C]", "[$N,$C]");
  add("batch_norm", "[$C]", "[$C]");
  const std::string channels = Inputs("s b m r", "f32[$C]");
  c.AddSample(
      "batch_norm_running",
      channels + "batch_norm(x, s, b, running_mean=m, running_variance=r)");
  c.AddSample("batch_norm_inference",
              channels + "batch_norm_inference(x, s, b, m, r)");
  c.AddSample("batch_norm_apply", channels + "batch_norm_apply(x, s, b, m, r)");
  c.AddSample("genstats", "genstats(x)");
  c.AddSample("bn_finalize",
              channels +
                  "input squares: f32[$C]; bn_finalize(reduce_max(x, "
                  "axes=[0,2,3]), squares, s, b, count=4096)");
  c.AddSample("dbn_weight",
              channels + "input dy: $T$D; dbn_weight(dy, x, s, m, r)");
  c.AddSample("group_norm", channels + "group_norm(x, s, b, groups=1)");
  c.AddSample("group_norm_backward", "input dy: $T$D; input s: $T[$C]; " +
                                         Inputs("m r", "f32[$N,1]") +
                                         "group_norm_backward(dy, x, s, m, r)");
  c.AddSample("lrn", "lrn(x, alpha=0.1)");
  c.AddSample("lrn_backward",
              "input dy: $T$D; lrn_backward(dy, x, radius=1, alpha=0.1)");
}

}  // namespace

void AddNorms(Cases& c) {
  const std::string layer =
      "input x: $T[2,9,768]; input s: f32[768]; input b: f32[768]; ";
  c.Add("layer_norm", {"f32", "f16", "bf16"}, "fusion cudnn",
        layer + "output y = layer_norm(x, s, b)");
  c.Add("layer_norm_few_rows", {"f32"}, "fusion cudnn",
        "input x: $T[1,16,768]; " + Inputs("s b", "$T[768]") +
            "output y = layer_norm(x, s, b)");
  c.Add("layer_norm_statistics", {"bf16"}, "fusion cudnn",
        layer +
            "scalar e: f32; y, m, r = layer_norm(x, s, b, epsilon=e); "
            "output y; output m; output r");
  c.Add("layer_norm_far_from_zero", {"f32"}, "fusion kernel_row_norm",
        "input x: $T[3,64]; input s: $T[64]; input b: $T[64]; output y = "
        "layer_norm(x, s, b)",
        {{"x", {9999, 10001}}});
  c.Add("layer_norm_two_axes", {"f64"}, "fusion",
        "input x: $T[3,5,7]; input s: $T[5,7]; input b: $T[5,7]; output y = "
        "layer_norm(x, s, b)");
  c.Add("rms_norm", {"bf16", "f32"}, "fusion cudnn",
        "input x: $T[6,4096]; input s: $T[4096]; output y = rms_norm(x, s, "
        "epsilon=1e-6)");
  c.Add("rms_norm_odd_row", {"f16"}, "fusion cudnn",
        "input x: $T[5,1001]; input s: f32[1001]; y, r = rms_norm(x, s); "
        "output y; output r",
        {{"x", {300, -250, 20}}});
  c.Add("add_rms_norm", {"bf16"}, "fusion",
        "input x: $T[4,512]; input z: $T[4,512]; input s: f32[512]; "
        "h = add(x, z); output h; output y = rms_norm(h, s)");
  c.Add("batch_norm_inference", {"f16", "f32"}, "fusion",
        "input x: $T[2,8,3,5]; weight s: f32[8]; weight b: f32[8]; weight m: "
        "f32[8]; "
        "weight v: f32[8]; output y = batch_norm_inference(x, s, b, m, v)");
  AddNorm(c, {"layer_norm", {3, 7, 256}, {256}, {3, 7, 1}});
  AddNorm(c, {"rms_norm", {20, 128}, {128}, {20, 1}});
  AddNorm(c, {"adaptive_layer_norm", {3, 10, 128}, {3, 1, 128}, {3, 10, 1}});
  AddNorm(c, {"instance_norm", {3, 16, 5, 7}, {16}, {3, 16}});
  AddNorm(c, {"batch_norm", {3, 16, 5, 7}, {16}, {16}});
  AddBatchNorms(c);
  AddGroupNorms(c);
  AddSamples(c);
  c.Add("one_tensor_as_x_and_dy", {"f16"}, "cudnn",
        "input x: $T[9,64]; input s: f32[64]; input r: f32[9,1]; dx, ds = "
        "rms_norm_backward(x, x, s, r); " +
            Outputs("dx ds"));
  const std::string lrn = ", radius=2, alpha=0.3, bias=2, beta=0.6)";
  c.Add("lrn", {"f32", "f16"}, "fusion:many",
        Inputs("x dy", "$T[2,9,3,4]") + "output y = lrn(x" + lrn +
            "; output dx = lrn_backward(dy, x" + lrn);
  c.AddGradient("lrn", Inputs("x dy", "f64[2,6,2]") + "output y = lrn(x" + lrn +
                           "; output dx = lrn_backward(dy, x" + lrn);
}

}  // namespace sednn
