load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "reference",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = layers_above(),
    deps = [
        "//dnn/ops",
    ],
)

revised_sources(name = "sources")
