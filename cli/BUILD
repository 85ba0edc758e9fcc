load("//tools/bazel:merged.bzl", "cc_binary", "cc_library")

cc_binary(
    name = "sednn",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = [":commands"],
)

# The Python package has the command too.
cc_library(
    name = "commands",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "device.cc",
            "main.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//python:__pkg__"],
    deps = [
        ":device",
        "@cli11",
        "@com_google_absl//absl/log:initialize",
        "@nlohmann_json",
    ],
)

# Python and the frontend open devices by the command's names.
cc_library(
    name = "device",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    visibility = ["//frontend:__pkg__"],
    deps = ["//:sednn"],
)
