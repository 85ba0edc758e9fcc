load("//tools/bazel:layers.bzl", "layers_above")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "host",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = layers_above(),
    deps = ["//stream_executor"],
)
