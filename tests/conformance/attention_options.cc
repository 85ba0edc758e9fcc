#include "tests/conformance/attention_options.h"

#include <algorithm>
#include <set>

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn {
namespace {

// The words of one entry exclude each other.
constexpr std::string_view kPaired[] = {"f16 f32 f64 f8e4m3",
                                        "grouped mixed_heads",
                                        "d20 d192_128",
                                        "decode more_queries",
                                        "token_major",
                                        "causal lookahead",
                                        "bottom_right",
                                        "window",
                                        "q_lengths",
                                        "kv_lengths",
                                        "mask",
                                        "block_mask",
                                        "mask_mod",
                                        "alibi",
                                        "sink",
                                        "bias key_bias f32_bias",
                                        "dropout philox keep",
                                        "packed packed_q paged",
                                        "soft_cap score_mod table",
                                        "statistics",
                                        "deterministic"};
constexpr std::string_view kUnpaired =
    "forward given_lse f8e5m2 multi_query d40 d64 d96 d128 d256 d512 long "
    "tiles row_bias scalar_bias no_dbias daux packed_kv paged_k";

class Writer {
 public:
  explicit Writer(std::string_view words)
      : words_(absl::StrSplit(words, ' ', absl::SkipEmpty())) {
    const std::string all =
        absl::StrCat(absl::StrJoin(kPaired, " "), " ", kUnpaired);
    const std::set<std::string_view> known = absl::StrSplit(all, ' ');
    for (const std::string_view word : words_)
      CHECK(known.contains(word)) << word;
    type_ = Choose<std::string_view>({{"f16", "f16"},
                                      {"f32", "f32"},
                                      {"f64", "f64"},
                                      {"f8e4m3", "f8e4m3"},
                                      {"f8e5m2", "f8e5m2"}},
                                     "bf16");
    batch_ =
        HasAny({"q_lengths", "kv_lengths", "packed", "packed_q", "packed_kv"})
            ? 3
        : HasAny({"long", "d256", "d512"}) ? 1
                                           : 2;
    heads_ = HasAny({"grouped", "mixed_heads"}) ? 4
             : HasAny({"alibi", "multi_query"}) ? 3
                                                : 2;
    queries_ = Choose<int64_t>(
        {{"decode", 1}, {"more_queries", 140}, {"long", 270}, {"tiles", 128}},
        67);
    keys_ = Choose<int64_t>(
        {{"more_queries", 72}, {"long", 300}, {"tiles", 128}}, 136);
  }

  Case Write() && {
    AddTensors();
    AddMasks();
    AddScoreChanges();
    AddCalls();
    return {.text = absl::StrJoin(lines_, "\n"),
            .data = std::move(data_),
            .deterministic = Has("deterministic")};
  }

 private:
  bool Has(std::string_view word) const { return words_.contains(word); }
  bool HasAny(std::initializer_list<std::string_view> words) const {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return Has(word); });
  }
  template <typename T>
  T Choose(const std::vector<std::pair<std::string_view, T>>& choices,
           T otherwise) const {
    for (const auto& [word, value] : choices) {
      if (Has(word)) return value;
    }
    return otherwise;
  }
  bool Draws() const { return HasAny({"dropout", "philox"}); }
  bool IsFp8() const { return type_.starts_with("f8"); }
  std::string_view Real() const { return IsFp8() ? "bf16" : type_; }

  void Input(std::string_view name, std::string_view type, const Dims& dims) {
    std::string& line = lines_.emplace_back(
        absl::StrCat("input ", name, ": ", type, ToString(dims)));
    if (Has("token_major") && dims.size() == 4 && name.size() <= 2)
      absl::StrAppend(&line, " strides",
                      ToString(DenseStrides(dims, {0, 2, 1, 3})));
  }
  void Operand(std::string_view name, std::string_view type, const Dims& dims,
               const Dims& values = {}) {
    Input(name, type, dims);
    absl::StrAppend(&options_, ", ", name, "=", name);
    if (!values.empty())
      data_[std::string(name)] = {values.begin(), values.end()};
  }

  // Samples of unequal room, with unused slots before and after them.
  int64_t Pack(std::string_view offsets, std::string_view attribute,
               int64_t most) {
    const Dims bounds = {2, 2 + most, 2 + most + CeilDiv(most, 9),
                         2 + most + CeilDiv(most, 9) + CeilDiv(most, 2)};
    Operand(offsets, "i32", {4}, bounds);
    absl::StrAppend(&options_, ", ", attribute, "=", most);
    return bounds.back() + 5;
  }

  void AddTensors() {
    const auto d = Choose<int64_t>({{"d20", 20},
                                    {"d40", 40},
                                    {"d64", 64},
                                    {"d96", 96},
                                    {"d128", 128},
                                    {"d192_128", 192},
                                    {"d256", 256},
                                    {"d512", 512}},
                                   32);
    const int64_t dv = Has("d192_128") ? 128 : d;
    Dims q = {batch_, heads_, queries_, d};
    Dims k = {
        batch_,
        Choose<int64_t>(
            {{"grouped", 2}, {"mixed_heads", 1}, {"multi_query", 1}}, heads_),
        keys_, d};
    Dims v = {batch_, Has("mixed_heads") ? 2 : k[1], keys_, dv};
    if (HasAny({"packed", "packed_q"}))
      q = {1, heads_, Pack("q_offsets", "max_queries", queries_), d};
    if (HasAny({"packed", "packed_kv"})) {
      k[0] = v[0] = 1;
      k[2] = v[2] = Pack("kv_offsets", "max_keys", keys_);
    } else if (HasAny({"paged", "paged_k"})) {
      absl::StrAppend(&options_, ", max_keys=", keys_);
    }
    const auto page = [&](Dims& pool, std::string_view table) {
      pool = {20, pool[1], 16, pool[3]};
      Operand(table, "i32", {batch_, CeilDiv(keys_, 16)});
    };
    if (HasAny({"paged", "paged_k"})) page(k, "k_pages");
    if (Has("paged")) page(v, "v_pages");
    Input("q", type_, q);
    Input("k", type_, k);
    Input("v", type_, v);
    if (!Has("forward")) Input("do", type_, {q[0], q[1], q[2], dv});
    if (Has("given_lse")) Input("o", type_, {q[0], q[1], q[2], dv});
    if (Has("given_lse")) Input("lse", "f32", {q[0], q[1], q[2]});
  }

  void AddMasks() {
    const bool banded = HasAny({"causal", "lookahead", "window"});
    if (Has("causal") || (Has("bottom_right") && !banded))
      options_ += ", causal=true";
    if (Has("lookahead")) options_ += ", lookahead=5";
    if (Has("window")) options_ += ", window=23";
    // At the top left, one query would see one key and have no gradient.
    if (Has("bottom_right") || (Has("decode") && banded))
      options_ += ", bottom_right=true";
    if (Has("q_lengths"))
      Operand("q_lengths", "i32", {3},
              {queries_ - queries_ / 20, 0, CeilDiv(queries_, 3)});
    if (Has("kv_lengths"))
      Operand("kv_lengths", "i32", {3},
              {keys_ - 3, Has("q_lengths") ? 9 : 0, Has("q_lengths") ? 0 : 37});
    if (Has("mask")) Operand("mask", "bool", {1, 1, queries_, keys_});
    if (Has("block_mask"))
      Operand("block_mask", "b1",
              {batch_, heads_, CeilDiv(queries_, 128), CeilDiv(keys_, 128)},
              {1, 0, 0, 1, 1, 1, 0});
    if (Has("mask_mod")) AddMaskMod();
  }

  // A query sees the keys of its document and of its block of 16. The ids
  // recur, so that a document has several parts.
  void AddMaskMod() {
    const int64_t length = std::max(queries_, keys_);
    Dims documents(batch_ * length);
    for (int64_t i = 0; i < std::ssize(documents); ++i)
      documents[i] = (i % length + i / length * 11) / 37 % 3;
    Operand("aux1", "i32", {batch_, length}, documents);
    options_ +=
        ", mask_mod={logical_or(cmp_eq(lookup(aux1, batch, query), "
        "lookup(aux1, batch, key)), cmp_eq(floor(div(query, 16)), "
        "floor(div(key, 16))))}";
  }

  void AddScoreChanges() {
    if (Has("alibi")) options_ += ", alibi=true";
    if (Has("sink")) Operand("sink", "f32", {heads_});
    if (Has("bias")) Operand("bias", Real(), {1, heads_, queries_, keys_});
    if (Has("f32_bias")) Operand("bias", "f32", {batch_, 1, queries_, keys_});
    if (Has("key_bias")) Operand("bias", Real(), {batch_, 1, 1, keys_});
    if (Has("row_bias")) Operand("bias", Real(), {heads_, queries_, 1});
    if (Has("scalar_bias")) Operand("bias", Real(), {});
    if (Draws() || Has("keep")) options_ += ", dropout=0.25";
    if (Has("philox")) options_ += ", generator=philox";
    if (Draws()) Operand("state", "i64", {2});
    if (Has("keep"))
      Operand("keep", Real(), {batch_, heads_, queries_, keys_},
              {1, 1, 0, 1, 0, 1, 1, 1, 1, 0, 1});
    if (Has("soft_cap"))
      options_ += ", score_mod={mul(tanh(div(score, 2)), 2)}";
    if (Has("table")) {
      Operand("aux0", "f32", {heads_, queries_ + keys_ - 1});
      absl::StrAppend(&options_, ", score_mod={add(score, lookup(aux0, head, ",
                      "add(sub(key, query), ", queries_ - 1, ")))}");
    }
    if (HasAny({"score_mod", "daux"})) {
      Operand("aux0", "f32", {heads_, 1, keys_});
      options_ +=
          ", score_mod={near = cmp_lt(abs(sub(query, key)), add(head, 9)), "
          "select(near, mul(score, aux0), add(gelu(score), sin(mul(key, "
          "batch))))}";
    }
  }

  // Declares FP8's scales, and gives them as arguments.
  std::string Scales(std::string_view names) {
    std::string arguments;
    if (!IsFp8()) return arguments;
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      Input(name, "f32", {});
      absl::StrAppend(&arguments, ", ", name, "=", name);
    }
    return arguments;
  }

  void Call(const std::vector<std::string_view>& results, std::string_view call,
            const std::set<std::string_view>& unused) {
    lines_.push_back(
        absl::StrCat(absl::StrJoin(results, ", "), " = ", call, options_, ")"));
    for (const std::string_view result : results) {
      if (!unused.contains(result))
        lines_.push_back(absl::StrCat("output ", result));
    }
  }

  void AddCalls() {
    options_ += Scales("descale_q descale_k descale_v scale_s descale_s");
    std::vector<std::string_view> results = {"o", "lse"};
    if (IsFp8()) results.insert(results.end(), {"amax_s", "amax_o"});
    if (Draws()) results.insert(results.end(), {"next_state", "drawn"});
    if (Has("statistics")) results.insert(results.end(), {"max", "sum"});
    if (!Has("given_lse"))
      Call(results, "attention(q, k, v" + Scales("scale_o"),
           {Has("statistics") && Has("forward") ? "lse" : ""});
    if (Has("forward")) return;
    results = {"dq", "dk", "dv"};
    if (HasAny({"bias", "f32_bias", "key_bias", "row_bias", "scalar_bias"}))
      results.emplace_back("dbias");
    if (Has("sink")) results.emplace_back("dsink");
    if (IsFp8())
      results.insert(results.end(),
                     {"amax_dq", "amax_dk", "amax_dv", "amax_dp"});
    if (HasAny({"table", "daux"})) {
      results.emplace_back("daux0");
      options_ += ", aux_gradients=1";
    }
    // With these a few rows make up dsink, and their sum cancels. That would
    // magnify the forward's rounding of o, so the backward gets an o of its
    // own.
    const bool own_o =
        HasAny({"alibi", "packed"}) && Has("sink") && !Has("given_lse");
    if (own_o) lines_.emplace_back("other = neg(do)");
    Call(results,
         absl::StrCat("attention_backward(do, q, k, v, ", own_o ? "other" : "o",
                      ", lse") +
             Scales("descale_o descale_do scale_dp descale_dp scale_dq "
                    "scale_dk scale_dv"),
         {Has("no_dbias") ? "dbias" : ""});
  }

  std::set<std::string_view> words_;
  std::string_view type_;
  int64_t batch_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  std::vector<std::string> lines_;
  std::string options_;
  Case::Data data_;
};

}  // namespace

Case AttentionCase(std::string_view words, std::string_view required) {
  Case c = Writer(words).Write();
  c.name = absl::StrCat("attention_", absl::StrReplaceAll(words, {{" ", "_"}}));
  c.required = required;
  return c;
}

std::vector<Case> AttentionPairs() {
  std::vector<Case> pairs;
  for (size_t i = 0; i < std::size(kPaired); ++i) {
    for (size_t j = 0; j < i; ++j) {
      for (const std::string_view first : absl::StrSplit(kPaired[j], ' ')) {
        for (const std::string_view second : absl::StrSplit(kPaired[i], ' ')) {
          pairs.push_back(AttentionCase(absl::StrCat(first, " ", second)));
        }
      }
    }
  }
  return pairs;
}

}  // namespace sednn
