load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above")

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
