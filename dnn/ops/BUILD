load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")
load("//tools/bazel:merged.bzl", "cc_library")

# For kernels, which include nothing else of the graph's.
cc_library(
    name = "group_mail",
    hdrs = ["norm/group_mail.h"],
    visibility = layers_above(),
)

cc_library(
    name = "ops",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    # For the formulas' loops, also those that choose. Every CPU gives the same results.
    copts = [
        "-ffp-contract=off",
        "-fno-math-errno",
        "-ftree-vectorize",
        "-fno-trapping-math",
    ],
    visibility = layers_above(),
    deps = [
        "//dnn/graph",
    ],
)

revised_sources(name = "sources")
