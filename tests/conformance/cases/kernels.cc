// The precompiled kernels at awkward sizes and alignments, and the fusion
// engine's schemes for large tensors.
#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

void AddRowNorms(Cases& c) {
  const auto add = [&](std::string_view name, std::string_view type, int rows,
                       int length, std::string_view required) {
    const std::string in = absl::StrCat(
        Inputs("x z", absl::StrCat("$T", ToString(Dims{rows, length}))),
        Inputs("s b", absl::StrCat(rows % 2 ? "$T[" : "f32[", length, "]")),
        Inputs("m r", absl::StrCat("f32[", rows, ",1]")));
    c.Add(absl::StrCat("row_norm_", name), {type}, required,
          in + "h = add(x, z); y, mean, inv = layer_norm(h, s, b); " +
              Outputs("h y mean inv"));
    c.Add(absl::StrCat("row_norm_backward_", name), {type}, required,
          in + "dx, ds, db = layer_norm_backward(z, x, s, m, r); " +
              Outputs("dx ds db"));
  };
  add("one_vector", "f16", 3, 8, "kernel_row_norm");
  add("many_short", "bf16", 3001, 32, "kernel_row_norm");
  add("odd", "f16", 37, 77, "kernel_row_norm");
  add("three_warps", "f32", 70, 1100, "kernel_row_norm");
  add("two_vectors", "bf16", 61, 3000, "kernel_row_norm");
  add("whole_block", "bf16", 3, 16384, "kernel_row_norm");
  add("two_blocks_odd", "f32", 2, 16387, "kernel_row_norm:sm90");
  add("longest", "bf16", 2, 131072, "kernel_row_norm:sm90");
  add("longest", "f32", 1, 65536, "kernel_row_norm:sm90");

  const std::string in =
      Inputs("x z", "$T[9,264]") + "input s: f32[264]; input r: f32[9,1]; ";
  c.Add("row_norm_rms_backward", {"f16"}, "kernel_row_norm",
        in + "dx, ds = rms_norm_backward(z, x, s, r); " + Outputs("dx ds"));
  c.Add("row_norm_backward_transposed", {"bf16"}, "kernel_row_norm",
        "input x: $T[3,5,64]; input z: $T[3,5,64] strides[64,192,1]; "
        "input s: f32[64]; input r: f32[3,5,1] strides[1,3,1]; "
        "dx, ds = rms_norm_backward(z, x, s, r); output ds; "
        "output dx strides[64,192,1]");
  c.Add("row_norm_parameters_alone", {"bf16"}, "kernel_row_norm",
        in + "dx, ds, db = rms_norm_backward(z, x, s, r); output db");
  c.Add("row_norm_cast", {"f32"}, "kernel_row_norm",
        in + "scalar e: f32; output y = convert(rms_norm(x, s, epsilon=e), "
             "to=bf16)");
  for (const std::string type : {"f8e4m3", "f8e5m2"}) {
    c.Add("row_norm_" + type, {"bf16"}, "kernel_row_norm",
          absl::StrCat(
              in, "input f: f32[]; output h = add(x, z); ",
              "output y = convert(mul(convert(rms_norm(h, s), to=f32), f), to=",
              type, ")"),
          {{"f", {200}}});
  }
  std::vector<double> spoiled(3 * 264 + 1, 0.5);
  spoiled[263] = NAN;
  spoiled[300] = INFINITY;
  c.Add("row_norm_nan", {"f16"}, "kernel_row_norm",
        in + "output y = rms_norm(x, s)", {{"x", spoiled}});
}

void AddBatchNorms(Cases& c) {
  const auto add = [&](std::string_view name, std::string_view type,
                       const Dims& dims, const Case::Data& data = {}) {
    const std::string in =
        absl::StrCat(Image("x z", dims), "input mask: b1", ToString(dims),
                     ChannelsLast(dims), "; ",
                     Inputs("s b m r", absl::StrCat("f32[", dims[1], "]")));
    const auto one = [&](std::string_view kind, std::string_view text) {
      c.Add(absl::StrCat("nhwc_", kind, "_", name), {type}, "kernel_batch_norm",
            in + absl::StrReplaceAll(text, {{"$L", ChannelsLast(dims)}}), data);
    };
    one("forward",
        "n, mean, inv, m2, v2 = batch_norm(x, s, b, running_mean=m, "
        "running_variance=r); "
        "y = relu(add(n, z)); output y$L; output bits = convert(cmp_gt(y, 0), "
        "to=b1)$L; "
        "output mean; output inv; output m2 aliases m; output v2 aliases r");
    one("swish", "output y = swish(batch_norm(x, s, b))$L");
    one("backward",
        "dz = select(mask, z, 0); dx, ds, db = batch_norm_backward(dz, x, s, "
        "m, r); "
        "output dx$L; output dz$L; output ds; output db");
  };
  add("odd", "f16", {3, 5, 7, 3});
  add("half_bytes", "f32", {3, 12, 5});
  add("part_of_a_tile", "bf16", {5, 72, 9, 7});
  add("past_the_ring", "f16", {2, 64, 45, 47});
  add("past_the_ring_odd", "bf16", {3, 5, 4711});
  add("many_tiles", "f16", {6, 8456});
  add("one_pixel", "f32", {1, 16});
  add("nan", "f16", {2, 8, 3}, {{"b", {1, NAN, -1}}, {"s", {1, 2, 1, 3, NAN}}});
  c.Add("nhwc_mask_that_has_nan", {"f16"}, "kernel_batch_norm",
        Image("x", {2, 8, 3}) + Inputs("s b", "f32[8]") +
            "y = relu(batch_norm(x, s, b)); output y" +
            ChannelsLast({2, 8, 3}) +
            "; output bits = convert(cmp_neq(y, 0), to=b1)" +
            ChannelsLast({2, 8, 3}),
        {{"b", {1, NAN, -1}}});
  add("far_from_zero", "f32", {2, 8, 4, 4},
      {{"x", {9999, 9999, 9999, 10001, 10001}}});

  const std::string in = Image("x dy", {5, 40, 7}) +
                         Inputs("s b m r", "f32[40]") + "input sums: f64[81]; ";
  const std::string gate =
      "dz = relu_backward(dy, batch_norm_apply(x, s, b, m, r)); ";
  const std::string gradients =
      "; output dx" + ChannelsLast({5, 40, 7}) + "; " + Outputs("ds db");
  c.Add("nhwc_backward_relu", {"f16"}, "kernel_batch_norm",
        in + gate + "dx, ds, db = batch_norm_backward(dz, x, s, m, r)" +
            gradients);
  c.Add("batch_norm_sums", {"bf16"}, "kernel_batch_norm",
        in + "output y = batch_norm_sums(x)");
  c.Add("batch_norm_gradient_sums", {"f16"}, "kernel_batch_norm",
        in + gate + "output y = batch_norm_gradient_sums(dz, x, m)");
  c.Add("group_batch_norm", {"f32"}, "kernel_batch_norm",
        in +
            "n, mean, inv, m2, v2 = group_batch_norm(x, sums, s, b, "
            "running_mean=m, running_variance=r); "
            "output y = relu(n)" +
            ChannelsLast({5, 40, 7}) + "; " + Outputs("mean inv m2 v2"));
  c.Add("group_batch_norm_backward", {"bf16"}, "kernel_batch_norm",
        in +
            "dx, ds, db = group_batch_norm_backward(dy, x, sums, s, m, r, "
            "ranks=4)" +
            gradients);

  const std::string channels =
      Inputs("s b m r", "f32[$C]") + "input dy: $T$D; ";
  c.AddSample("group_batch_norm",
              channels +
                  "group_batch_norm(x, batch_norm_sums(x), s, b, "
                  "running_mean=m, running_variance=r)");
  c.AddSample("group_batch_norm_backward",
              channels +
                  "group_batch_norm_backward(dy, x, "
                  "batch_norm_gradient_sums(dy, x, m), s, m, r)");
  c.AddSample("batch_norm_sums", "batch_norm_sums(x)");
  c.AddSample("batch_norm_gradient_sums",
              channels + "batch_norm_gradient_sums(dy, x, m)");
  const std::string given =
      channels +
      "input a: f64[$C]; sums = concatenate(a, add(mul(a, a), 3), "
      "constant(value=2, type=f64, dims=[1]), axis=0); ";
  c.AddSample("group_batch_norm_of_given_sums",
              given + "group_batch_norm(x, sums, s, b)");
  c.AddSample("group_batch_norm_backward_of_given_sums",
              given + "group_batch_norm_backward(dy, x, sums, s, m, r)");
  c.AddGradient("group_batch_norm",
                Inputs("x dy", "f64[3,4,2]") + Inputs("s b", "f64[4]") +
                    "y, m, r = group_batch_norm(x, batch_norm_sums(x), s, b); "
                    "dx, ds, db = group_batch_norm_backward(dy, x, "
                    "batch_norm_gradient_sums(dy, x, m), s, m, r); " +
                    Outputs("y dx ds db"));
}

void AddDecode(Cases& c) {
  const auto add = [&](std::string_view name, std::string_view type,
                       const Dims& q, const Dims& k, int64_t dv,
                       std::string_view operands, const Case::Data& data = {},
                       std::string_view stored = "$T") {
    c.Add(absl::StrCat("decode_", name), {type}, "kernel_decode",
          absl::StrCat(
              "input q: $T", ToString(q), "; input k: ", stored, ToString(k),
              "; input v: ", stored, ToString(Dims{k[0], k[1], k[2], dv}),
              "; input n: i32[", q[0], "]; input pages: i64[", q[0],
              ",7]; input sink: f32[", q[1], "]; o, lse = attention(q, ",
              operands, "); output o; output lse"),
          data);
  };
  const std::string paged = ", k_pages=pages, v_pages=pages, kv_lengths=n";
  const std::string converted = "convert(k, to=$T), convert(v, to=$T)";
  add("long", "bf16", {1, 8, 1, 128}, {1, 2, 2501, 128}, 128, "k, v");
  add("one_key", "f16", {2, 1, 1, 8}, {2, 1, 1, 8}, 8, "k, v, scale=-2");
  add("lengths", "f16", {5, 3, 1, 72}, {5, 3, 300, 72}, 40,
      "k, v, kv_lengths=n, sink=sink", {{"n", {0, 1, 17, 999, -3}}});
  add("many_rows", "bf16", {2, 14, 5, 192}, {2, 2, 90, 192}, 256,
      "k, v, causal=true, bottom_right=true, kv_lengths=n", {{"n", {3, 77}}});
  add("window", "f16", {2, 4, 3, 64}, {2, 2, 400, 64}, 64,
      "k, v, window=50, lookahead=1, bottom_right=true, kv_lengths=n");
  add("top_left", "bf16", {1, 2, 16, 64}, {1, 1, 40, 64}, 64,
      "k, v, causal=true, window=4");
  add("odd_pages", "bf16", {3, 4, 1, 128}, {9, 2, 13, 128}, 128, "k, v" + paged,
      {{"pages", {8, 0, 9, 3, -1, 5, 2, 7}}, {"n", {91, 40, 13}}});
  add("fp8", "bf16", {2, 8, 1, 128}, {2, 2, 333, 128}, 128, converted, {},
      "f8e4m3");
  add("fp8_pages", "f16", {2, 4, 2, 56}, {6, 1, 16, 56}, 56, converted + paged,
      {}, "f8e5m2");
  const auto add_masked = [&](std::string_view name, const Dims& q,
                              const Dims& mask, const Case::Data& data = {}) {
    c.Add(absl::StrCat("decode_mask_", name), {"bf16"}, "kernel_decode",
          absl::StrCat("input q: $T", ToString(q), "; ",
                       Inputs("k v", "$T[2,2,700,64]"), "input m: bool",
                       ToString(mask),
                       "; o, lse = attention(q, k, v, mask=m); output o; "
                       "output lse"),
          data);
  };
  std::vector<double> live(1400);  // The second sample sees nothing.
  std::fill(&live[130], &live[371], 1);
  add_masked("of_live_keys", {2, 8, 1, 64}, {2, 1, 1, 700}, {{"m", live}});
  add_masked("of_each_score", {2, 14, 3, 64}, {2, 14, 3, 700});
  add_masked("of_queries", {2, 2, 5, 64}, {5, 1}, {{"m", {0, 0, 1, 0, 1}}});
  std::vector<double> one_each(3500);  // Each query sees a key of its own.
  for (int query = 0; query < 5; ++query) one_each[query * 850 + 9] = 1;
  add_masked("of_far_keys", {2, 14, 5, 64}, {5, 700}, {{"m", one_each}});
  // Of each 40 keys, the last 3 are NaN.
  std::vector<double> padded(40 * 8, NAN);
  for (int i = 0; i < 37 * 8; ++i) padded[i] = std::sin(i);
  add("nan_in_padding", "f16", {2, 2, 1, 8}, {2, 1, 40, 8}, 8,
      "k, v, kv_lengths=n", {{"k", padded}, {"v", padded}, {"n", {37, 38}}});
}

void AddLargeFusions(Cases& c) {
  c.Add("columns", {"bf16"}, "fusion",
        Inputs("x dy", "$T[1031,72]") +
            "output dx = gelu_backward(dy, x); output db = reduce_sum(dx, "
            "axes=[0])");
  c.Add("columns_of_three", {"bf16"}, "fusion",
        Inputs("x z", "$T[3,171,136]") +
            "output y = mul(x, z); output sum = reduce_sum(y, axes=[0])");
  c.Add("slabs_of_a_rotation", {"bf16"}, "fusion",
        "input x: $T[3,2,171,64]; " + Inputs("c s", "$T[171,64]") +
            "output y = add(mul(x, c), mul(s, concatenate(neg(slice(x, "
            "start=[0,0,0,32])), slice(x, end=[3,2,171,32]), axis=-1)))");
  c.Add("slabs_of_a_row", {"f16"}, "fusion",
        Inputs("x z", "$T[65552]") +
            "output y = gelu(add(x, z)); output m = convert(cmp_gt(x, z), "
            "to=b1)");
  c.Add("siblings", {"bf16"}, "fusion",
        Inputs("dy gate up", "$T[9,64]") +
            "output dup = mul(dy, swish(gate)); output dgate = "
            "swish_backward(mul(dy, up), gate)");
  c.Add("columns_softmax", {"f32"}, "fusion",
        "input x: $T[2,1001,35]; output y = softmax(x, axis=1)");
  c.Add("few_long_rows", {"f16"}, "fusion:many",
        "input x: $T[3,30008]; output y = div(x, reduce_amax(x, axes=[1], "
        "keep_dims=true))");
  c.Add("few_long_rows_of_a_norm", {"f32"}, "fusion",
        "input x: $T[9,2,50,74]; " + Inputs("s b", "f32[2]") +
            "y, m, r = batch_norm(x, s, b); " + Outputs("y m r"));
  // A cluster takes each of these rows. The last block's part is short or
  // empty.
  c.Add("staged_softmax", {"bf16", "f32"}, "fusion",
        "input x: $T[3,70008]; output y = softmax(x)");
  c.Add("staged_two_inputs", {"f16"}, "fusion",
        "input x: $T[2,2,66000]; input z: f32[2,2,66000]; input b: f32[2,1]; "
        "output y = softmax(add(mul(convert(x, to=f32), z), b))");
  c.Add("staged_two_axes", {"f32"}, "fusion",
        "input x: $T[2,34,1000]; input s: f32[34,1000]; "
        "y, m, r = layer_norm(x, s, s); " +
            Outputs("y m r"));
  c.Add("tiles_to_channels_last", {"f16"}, "fusion",
        "input x: $T[3,72,13,24]; input b: $T[72,1,1]; output y = add(x, b)" +
            ChannelsLast({3, 72, 13, 24}));
  c.Add("tiles_of_a_transpose", {"f32"}, "fusion",
        "input x: $T[301,222]; input z: $T[222,301]; output y = "
        "mul(transpose(exp(x), order=[1,0]), z)");
  c.Add("tiles_from_channels_last", {"i8"}, "fusion",
        Image("x", {10, 40, 14, 14}) + "output y = identity(x)");
}

}  // namespace

void AddKernels(Cases& c) {
  AddRowNorms(c);
  AddBatchNorms(c);
  AddDecode(c);
  AddLargeFusions(c);
}

}  // namespace sednn
