// Between a padded batch, [B, H, S, D], and its packed form, [1, H, tokens, D],
// in which sample b takes the tokens from offsets[b] up to offsets[b + 1].
#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

// [B, longest]: the token of each row of each sample, or -1 past its length.
// `starts` and `lengths` have B integers of one type.
Value TokensOfSamples(Value starts, Value lengths, int64_t longest);

// The padded batch of such tokens, with zeros for -1.
Value GatherSamples(Value packed, Value tokens);

// For each of `tokens`, the last sample that starts no later, or -1.
Value SampleOf(Value starts, Value tokens);

// The padded batch, with `padding` past each sample's end. That is the next
// offset or, if `lengths` is given and says so, earlier. Both are i32.
Value UnpackRows(Value packed, Value offsets, std::optional<Value> lengths,
                 int64_t longest, double padding = 0);

// The first `tokens` of the packed batch. Those that no row gives are zeros.
Value PackRows(Value padded, Value offsets, int64_t tokens);

}  // namespace sednn
