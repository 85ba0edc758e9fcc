load("//tools/bazel:merged.bzl", "cc_binary", "cc_library")

cc_binary(
    name = "sednn",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":commands"],
)

# The Python package has the command too, and opens devices by the same names.
cc_library(
    name = "commands",
    srcs = glob(
        ["*.cc"],
        exclude = ["main.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//python:__pkg__"],
    deps = [
        "//:sednn",
        "@cli11",
        "@com_google_absl//absl/log:initialize",
        "@nlohmann_json",
    ],
)
