load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:layers.bzl", "layers_above")

cuda_library(
    name = "stream_kernels",
    srcs = ["stream_kernels.cu"],
    hdrs = ["stream_kernels.h"],
    deps = ["//cuda/device"],
)

cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        ":stream_kernels",
        "//dnn/compiler",
        "//proto",
        "//stream_executor",
        "@local_cuda//:cudart",
    ],
)
