load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

cuda_library(
    name = "guards",
    srcs = glob(["guards/*.cu"]),
    hdrs = glob(["guards/*.h"]),
    deps = ["//cuda/device"],
)

cc_library(
    name = "cudnn",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(
        ["**/*.h"],
        exclude = ["guards/*.h"],
    ),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        ":guards",
        "//cuda/codegen",
        "//cuda/kernels",
        "//cuda/runtime",
        "//dnn",
        "@nlohmann_json",
    ],
)

revised_sources(name = "sources")
