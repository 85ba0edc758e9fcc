load("@com_google_protobuf//bazel:cc_proto_library.bzl", "cc_proto_library")
load("@com_google_protobuf//bazel:proto_library.bzl", "proto_library")
load("//tools/bazel:merged.bzl", "cc_library")

# The pass over XLA's modules. pass.h is its one public header.
cc_library(
    name = "hlo",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        ":proto",
        "//dnn",
        "@nlohmann_json",
    ],
)

proto_library(
    name = "proto_sources",
    srcs = ["module.proto"],
)

cc_proto_library(
    name = "proto",
    visibility = ["//tests:__subpackages__"],
    deps = [":proto_sources"],
)
