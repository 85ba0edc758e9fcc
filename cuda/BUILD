load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")
load("//tools/bazel:layers.bzl", "layers_above")

cc_library(
    name = "cuda",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        "//cuda/codegen",
        "//cuda/cublas",
        "//cuda/cudnn",
        "//cuda/kernels",
        "//dnn",
    ],
    alwayslink = True,
)
