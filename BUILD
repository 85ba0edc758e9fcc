load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "if_cuda")

# The library: the host plugin and, where a toolkit was found, the CUDA plugin.
cc_library(
    name = "sednn",
    defines = if_cuda(["SEDNN_HAS_CUDA"]),
    visibility = ["//visibility:public"],
    deps = [":host"] + if_cuda(["//cuda"]),
)

# The library without CUDA.
cc_library(
    name = "host",
    visibility = ["//visibility:public"],
    deps = ["//dnn:host_dnn"],
)
