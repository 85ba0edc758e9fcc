load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/bazel:cuda.bzl", "if_cuda")
load("//tools/bazel:exports.bzl", "public_names")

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

INSTALLED = [
    ":sednn",
    "//frontend:cudnn_frontend",
]

public_names(
    name = "exports",
    deps = INSTALLED,
)

# What `./dev install` lays out.
cc_binary(
    name = "libsednn.so",
    additional_linker_inputs = [":exports"],
    linkopts = [
        # Otherwise an object that only clients use would be left out.
        "-Wl,--undefined-glob=_ZN*sednn*",
        "-Wl,--undefined-glob=_ZN*cudnn_frontend*",
        "-Wl,--version-script=$(location :exports)",
        "-Wl,--gc-sections",
        "-Wl,--no-undefined",
    ],
    linkshared = True,
    deps = INSTALLED,
)
