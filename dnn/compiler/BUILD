load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "compiler",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = layers_above(),
    deps = [
        "//dnn/compiler/piece",
        "//dnn/io",
        "//dnn/reference",
        "//stream_executor",
    ],
)

revised_sources(name = "sources")
