load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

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
