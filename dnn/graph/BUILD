load("//tools/bazel:layers.bzl", "layers_above")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "graph",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # For the loops over rows, which GCC leaves scalar at -O2.
    copts = ["-ftree-vectorize"],
    visibility = layers_above(),
    deps = [
        "//support",
        "@com_google_protobuf//:protobuf",
    ],
)
