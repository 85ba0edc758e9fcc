#pragma once

#include <string_view>
#include <vector>

#include "tests/conformance/cases.h"

namespace sednn {

// A case from words such as "causal grouped f16". It is a forward pass in bf16
// and its backward, unless a word says otherwise.
Case AttentionCase(std::string_view words, std::string_view required = "");

// A case for every two words that can go together.
std::vector<Case> AttentionPairs();

}  // namespace sednn
