load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")
load("//tools/bazel:layers.bzl", "layers_above")

# A digest of the engines, of the formulas in their kernels, and of the check. It is part
# of the tuning cache's key, and nobody has to remember to change it.
genrule(
    name = "revision",
    srcs = [
        "//cuda/codegen:sources",
        "//cuda/cublas:sources",
        "//cuda/cudnn:sources",
        "//cuda/device:sources",
        "//cuda/jit:sources",
        "//cuda/kernels:sources",
        "//dnn/compiler:sources",
        "//dnn/compiler/piece:sources",
        "//dnn/ops:sources",
        "//dnn/reference:sources",
    ],
    outs = ["revision.inc"],
    cmd = """cat $(SRCS) | sha256sum | sed -E 's/(.{16}).*/"\\1"/' > $@""",
)

cc_library(
    name = "cuda",
    srcs = glob(["*.cc"]) + ["revision.inc"],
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
