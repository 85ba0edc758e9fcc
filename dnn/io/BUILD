load("//tools/bazel:layers.bzl", "layers_above")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "io",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = layers_above(),
    deps = [
        "//dnn/ops",
        "//proto",
        "@nlohmann_json",
    ],
)
