// A NaN reaches the results that depend on it, and no others. Padding, page
// tables and offsets may hold anything.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

using Values = std::vector<double>;

// Eighths from -1 to 1, in no short cycle.
Values Numbers(int64_t count) {
  Values values;
  for (int64_t i = 0; i < count; ++i)
    values.push_back(static_cast<double>(i * i % 8191 % 17 - 8) / 8);
  return values;
}

Values WithOneNan(const Dims& dims) {
  Values values = Numbers(Product(dims));
  values[values.size() / 2 + values.size() / 7] = NAN;
  return values;
}

// Of [samples, heads, rows, width], with `junk` past each sample's length.
Values Padded(const Dims& dims, const Values& lengths, double junk) {
  Values values = Numbers(Product(dims));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t row = i / dims[3] % dims[2];
    if (static_cast<double>(row) >= lengths[i / (Product(dims) / dims[0])])
      values[i] = junk;
  }
  return values;
}

void AddProducts(Cases& c) {
  for (const int64_t rows : {2, 24, 256}) {
    const Dims x = {rows, 128};
    c.Add(absl::StrCat("nan_matmul_relu_", rows), {"bf16", "f16", "f32"}, "",
          Inputs("x", "$T" + ToString(x)) +
              "input w: $T[128,64]; input b: $T[64]; "
              "output y = relu(add(matmul(x, w), b))",
          {{"x", WithOneNan(x)}});
  }
  c.Add("nan_matmul_amax", {"f8e4m3"}, "",
        "input x: $T[1,64,64]; input w: $T[1,64,64] strides[4096,1,64]; " +
            Inputs("dx dw s", "f32[]") +
            "v = mul(mul(matmul(x, w), dx), dw); "
            "output y = convert(mul(v, s), to=$T); "
            "output amax = reduce_amax(v, axes=[0,1,2])",
        {{"x", WithOneNan({64, 64})}});

  const std::string grouped =
      "input t: $T[96,64]; input w: $T[4,64,64]; input at: i32[4]; "
      "output y = grouped_matmul(t, w, at)";
  for (const auto& [name, offsets] :
       {std::pair("past_the_end", Values{0, 32, 300, 1e5}),
        {"unordered", {-7, 80, 16, 48}},
        {"late", {40, 48, 64, 2e9}}}) {
    c.Add(absl::StrCat("grouped_matmul_offsets_", name), {"bf16"}, "cudnn:9.19",
          grouped, {{"at", offsets}});
  }
}

void AddWindows(Cases& c) {
  const Dims x = {2, 32, 12, 12};
  const std::string out = ChannelsLast(x);
  for (const int64_t window : {1, 3}) {
    c.Add(absl::StrCat("nan_conv_relu_", window), {"bf16", "f32"}, "",
          absl::StrCat(Image("x", x), Image("w", {32, 32, window, window}),
                       "input b: $T[32,1,1]; output y = relu(add(conv(x, w, "
                       "padding=",
                       window / 2, "), b))", out),
          {{"x", WithOneNan(x)}});
  }
  for (const int64_t width : {1, 8, 32}) {
    const Dims wide = {2, 64, 8, 8};
    const std::string in = Image("x", wide) + Image("w", {64, width, 3, 3});
    const std::string options =
        absl::StrCat("padding=1, groups=", 64 / width, ")");
    const auto add = [&](std::string_view name, const std::string& text) {
      c.Add(absl::StrCat("nan_", name, "_in_groups_of_", width),
            {"bf16", "f32"}, "", in + text + ChannelsLast(wide),
            {{"x", WithOneNan(wide)}});
    };
    add("conv", "output y = conv(x, w, " + options);
    add("conv_relu", "input b: $T[64,1,1]; output y = relu(add(conv(x, w, " +
                         options + ", b))");
    add("dgrad", "output y = conv_dgrad(x, w, input=[2,64,8,8], " + options);
  }
  // An infinity times a zero is NaN too, but not in the results that it
  // reaches.
  Values infinite = WithOneNan({3, 12, 5, 6, 7});
  std::ranges::replace_if(
      infinite, [](double v) { return std::isnan(v); }, INFINITY);
  c.Add("infinity_in_small_groups_of_a_volume", {"f16", "f32"}, "",
        Image("x", {3, 12, 5, 6, 7}) + Image("w", {12, 4, 2, 3, 1}) +
            "output y = conv(x, w, groups=3, flip=true, stride=[1,2,1], "
            "dilation=[2,1,1], "
            "padding=[1,0,0])" +
            ChannelsLast({3, 12, 5, 2, 7}),
        {{"x", infinite}, {"w", {1, -0.5, 0.25, 2, -1}}});
  c.Add("nan_dgrad_in_unequal_groups", {"f16"}, "",
        Image("dy", {3, 32, 7, 5}) + Image("w", {32, 4, 3, 3}) +
            "output dx = conv_dgrad(dy, w, input=[3,16,13,9], groups=4, "
            "stride=2, padding=1, flip=true)" +
            ChannelsLast({3, 16, 13, 9}),
        {{"dy", WithOneNan({3, 32, 7, 5})}});
  for (const int64_t window : {1, 3, 4}) {
    c.Add(absl::StrCat("nan_strided_dgrad_", window), {"bf16", "f32"}, "",
          absl::StrCat(Image("dy", x), Image("w", {32, 32, window, window}),
                       "output dx = conv_dgrad(dy, w, input=[2,32,24,24], "
                       "stride=2, padding=",
                       (window - 1) / 2, ")", ChannelsLast({2, 32, 24, 24})),
          {{"dy", WithOneNan(x)}});
  }
  c.Add("nan_dgrad_relu", {"bf16"}, "",
        Image("x dy", x) + Image("w", {32, 32, 3, 3}) +
            "output dx = relu_backward(conv_dgrad(dy, w, input=[2,32,12,12], "
            "padding=1), x)" +
            out,
        {{"x", WithOneNan(x)}});
  Values dy = Numbers(Product(x));
  for (size_t i = 1; i < dy.size(); i += 3) dy[i] = NAN;
  c.Add("nan_behind_a_mask", {"bf16"}, "",
        Image("x dy", x) + Inputs("s m r", "f32[32]") + "input mask: b1" +
            ToString(x) + out +
            "; dx, ds, db = batch_norm_backward(select(mask, dy, 0), x, s, m, "
            "r); " +
            Outputs("ds db") + "output dx" + out,
        {{"dy", dy}, {"mask", {1, 0, 1}}});

  for (const int64_t window : {3, 7, 19}) {
    const Dims image = {2, 3, 24, 25};
    c.Add(absl::StrCat("nan_conv_of_three_channels_", window), {"bf16"}, "",
          absl::StrCat(Image("x", image), Image("w", {16, 3, window, window}),
                       "output y = conv(x, w, stride=2, padding=", window / 2,
                       ")"),
          {{"x", WithOneNan(image)}});
  }
}

void AddPaddedAttention(Cases& c) {
  const Dims keys = {3, 2, 300, 64};
  const Values kv_lengths = {17, 300, 129};
  for (const auto& [name, junk] :
       {std::pair<const char*, double>("nan", NAN), {"infinity", INFINITY}}) {
    for (const int64_t count : {1, 140}) {
      const Dims queries = {3, 4, count, 64};
      c.Add(absl::StrCat(name, "_past_the_keys_", count), {"bf16"}, "cudnn",
            Inputs("q", "$T" + ToString(queries)) +
                Inputs("k v",
                       "$T" + ToString(keys) + " strides[38400,64,128,1]") +
                "input n: i32[3]; output o = attention(q, k, v, kv_lengths=n)",
            {{"k", Padded(keys, kv_lengths, junk)},
             {"v", Padded(keys, kv_lengths, junk)},
             {"n", kv_lengths}});
    }
  }

  const Dims rows = {2, 2, 140, 64};
  const Values q_lengths = {5, 131};
  const Values lengths = {130, 3};
  const std::string in =
      Inputs("q k v do", "$T" + ToString(rows)) + Inputs("m n", "i32[2]");
  const Case::Data data = {{"q", Padded(rows, q_lengths, NAN)},
                           {"do", Padded(rows, q_lengths, NAN)},
                           {"o", Padded(rows, q_lengths, NAN)},
                           {"lse", Padded({2, 2, 140, 1}, q_lengths, NAN)},
                           {"k", Padded(rows, lengths, NAN)},
                           {"v", Padded(rows, lengths, NAN)},
                           {"m", q_lengths},
                           {"n", lengths}};
  c.Add("nan_past_both_lengths", {"f16"}, "cudnn",
        in + "o, lse = attention(q, k, v, q_lengths=m, kv_lengths=n); " +
            Outputs("o lse"),
        data);
  c.Add(
      "nan_past_both_lengths_backward", {"bf16"}, "cudnn",
      in + Inputs("o", "$T" + ToString(rows)) +
          "input lse: f32[2,2,140]; dq, dk, dv = attention_backward(do, q, k, "
          "v, o, lse, q_lengths=m, kv_lengths=n); " +
          Outputs("dq dk dv"),
      data);

  const Dims tokens = {1, 1, 200, 64};
  c.Add("nan_in_unused_slots", {"bf16"}, "cudnn:many",
        Inputs("q k v do", "$T" + ToString(tokens)) + "input at: i32[3]; " +
            absl::StrReplaceAll("o, lse = attention(q, k, v, $P); dq, dk, dv = "
                                "attention_backward(do, q, k, v, o, lse, $P); ",
                                {{"$P", "q_offsets=at, kv_offsets=at"}}) +
            Outputs("o dq dk dv"),
        {{"q", Padded(tokens, {150}, NAN)},
         {"k", Padded(tokens, {150}, NAN)},
         {"v", Padded(tokens, {150}, NAN)},
         {"do", Padded(tokens, {150}, NAN)},
         {"at", {0, 20, 150}}});

  const Dims pool = {5, 2, 32, 64};
  const Values used = {0, 32, 8, 32, 0};
  for (const int64_t count : {1, 40}) {
    c.Add(
        absl::StrCat("nan_in_pages_and_entries_out_of_range_", count), {"bf16"},
        "cudnn",
        Inputs("q", "$T" + ToString(Dims{2, 4, count, 64})) +
            Inputs("k v", "$T" + ToString(pool)) +
            "input t: i32[2,3]; input n: i32[2]; "
            "output o = attention(q, k, v, k_pages=t, v_pages=t, kv_lengths=n)",
        {{"k", Padded(pool, used, NAN)},
         {"v", Padded(pool, used, NAN)},
         {"t", {1, 2, 4, -1, 3, 99}},
         {"n", {40, 96}}});
  }

  const Dims fp8 = {1, 1, 128, 128};
  for (const std::string operand : {"q", "v"}) {
    c.Add("nan_reaches_amaxes_from_" + operand, {"f8e4m3"}, "",
          Inputs("q k v", "$T" + ToString(fp8)) +
              "o, lse, s, a = attention(q, k, v, scale_s=64); " +
              Outputs("o s a"),
          {{operand, WithOneNan(fp8)}});
  }
}

}  // namespace

void AddNans(Cases& c) {
  AddProducts(c);
  AddWindows(c);
  AddPaddedAttention(c);
}

}  // namespace sednn
