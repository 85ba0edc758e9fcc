load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "piece",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = layers_above(),
    deps = [
        "//dnn/io",
        "//stream_executor",
    ],
)

revised_sources(name = "sources")
