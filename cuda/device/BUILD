load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above")

filegroup(
    name = "sources",
    srcs = glob(["**/*.cuh"]),
    visibility = layers_above(),
)

# For nvcc. NVRTC gets the same files from //cuda/jit.
cc_library(
    name = "device",
    # No precompiled kernel includes these, so none is compiled again for them.
    textual_hdrs = glob(
        ["**/*.cuh"],
        exclude = [
            "attention/**",
            "convolutions/**",
            "hopper/**",
            "parts.cuh",
            "products/**",
            "scan.cuh",
            "sort.cuh",
        ],
    ),
    visibility = layers_above(),
)
