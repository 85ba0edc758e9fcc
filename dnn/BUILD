load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:layers.bzl", "layers_above")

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
