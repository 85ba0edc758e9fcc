load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

GUARD_HEADERS = [
    "nan_repair.h",
    "operand_guards.h",
]

cuda_library(
    name = "guards",
    srcs = glob(["*.cu"]),
    hdrs = GUARD_HEADERS,
)

cc_library(
    name = "cudnn",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = GUARD_HEADERS,
    ),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        ":guards",
        "//cuda/codegen",
        "//cuda/runtime",
        "//dnn/compiler",
        "@nlohmann_json",
    ],
)

revised_sources(name = "sources")
