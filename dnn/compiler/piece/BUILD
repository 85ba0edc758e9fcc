load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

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
