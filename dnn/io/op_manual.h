#pragma once

#include <string>

#include "dnn/graph/op.h"

namespace sednn {

// Every op's signature and meaning, as Markdown.
std::string OpManual();

// As `y = softmax(x, axis=-1)`.
std::string SignatureOf(const Op& op);

}  // namespace sednn
