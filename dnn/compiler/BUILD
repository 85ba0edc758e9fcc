load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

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
