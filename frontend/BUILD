load("//tools/bazel:merged.bzl", "cc_library")

# cudnn-frontend's graph API: `#include <cudnn_frontend.h>`.
cc_library(
    name = "cudnn_frontend",
    srcs = glob(["api/*.cc"]),
    hdrs = glob(["api/*.h"]),
    copts = ["-O1"],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        "//cli:device",
    ],
)

# They include no other header of the project.
cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
)

# The logic under that API and under `sednn.frontend`. Little of it runs at a launch.
cc_library(
    name = "core",
    srcs = glob(["core/**/*.cc"]),
    hdrs = glob(["core/**/*.h"]),
    copts = ["-O1"],
    visibility = ["//python:__pkg__"],
    deps = [
        ":headers",
        "//dnn",
        "@nlohmann_json",
    ],
)
