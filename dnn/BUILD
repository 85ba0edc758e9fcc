load("//tools/bazel:layers.bzl", "layers_above")
load("//tools/bazel:merged.bzl", "cc_library")

cc_library(
    name = "dnn",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["host_dnn.cc"],
    ),
    hdrs = glob(["**/*.h"]),
    visibility = layers_above(),
    deps = [
        "//dnn/compiler",
        "//proto",
    ],
)

cc_library(
    name = "host_dnn",
    srcs = ["host_dnn.cc"],
    visibility = layers_above(),
    deps = [
        ":dnn",
        "//dnn/host",
        "//stream_executor/host",
    ],
    alwayslink = True,
)
