load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

cc_library(
    name = "jit",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        "//cuda/runtime",
        "//dnn/compiler",
    ],
)

revised_sources(name = "sources")
