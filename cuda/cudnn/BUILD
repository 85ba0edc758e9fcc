load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

cuda_library(
    name = "operand_guards",
    srcs = ["operand_guards.cu"],
    hdrs = ["operand_guards.h"],
)

cc_library(
    name = "cudnn",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["operand_guards.h"],
    ),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        ":operand_guards",
        "//cuda/codegen",
        "//cuda/runtime",
        "//dnn/compiler",
        "@nlohmann_json",
    ],
)

revised_sources(name = "sources")
