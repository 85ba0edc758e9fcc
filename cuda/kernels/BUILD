load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

DEVICE_HEADERS = [
    "array.cuh",
    "array.h",
    "batch_norm.h",
    "decode.h",
    "row_norm.h",
]

cuda_library(
    name = "device",
    srcs = glob(["*.cu"]),
    hdrs = DEVICE_HEADERS,
    deps = [
        "//cuda/device",
        "//dnn/ops:group_mail",
    ],
)

cc_library(
    name = "kernels",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = DEVICE_HEADERS,
    ),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        ":device",
        "//cuda/runtime",
        "//dnn/compiler",
    ],
)

revised_sources(name = "sources")
