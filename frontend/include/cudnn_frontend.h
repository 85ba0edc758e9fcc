// The graph API of cudnn-frontend 1.23, on sednn. It needs C++17, and no other
// header of sednn. docs/frontend.md says what differs.
#pragma once

// Clients count on these. Nothing here needs them, so the host needs no CUDA.
#if __has_include(<cudnn.h>) && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cudnn.h>
#endif

// They count on the name `json` too.
#if !defined(CUDNN_FRONTEND_SKIP_JSON_LIB) && __has_include(<nlohmann/json.hpp>)
#include <nlohmann/json.hpp>
using json = nlohmann::json;
#endif

#include <algorithm>
#include <cassert>
#include <cstring>
#include <iostream>
#include <numeric>
#include <sstream>
#include <unordered_set>

#include "cudnn_frontend/graph.h"
#include "cudnn_frontend/score_modifiers.h"
#include "cudnn_frontend/to_json.h"

#define CUDNN_FRONTEND_MAJOR_VERSION 1
#define CUDNN_FRONTEND_MINOR_VERSION 23
#define CUDNN_FRONTEND_PATCH_VERSION 0
#define CUDNN_FRONTEND_VERSION 12300
