"""The extension, once for each ABI."""

load("//tools/bazel:merged.bzl", "cc_binary")

def extension(name, nanobind):
    cc_binary(
        name = name,
        srcs = native.glob(["native/*.cc", "native/*.h"]),
        copts = ["-fvisibility=hidden", "-O1"],
        # PyTorch and JAX have their own CUDA runtime, Abseil and protobuf.
        linkopts = ["-Wl,--version-script=$(location native/exports.lds)"],
        linkshared = True,
        deps = [
            "native/exports.lds",
            "//cli:commands",
            "//frontend:core",
            "//frontend:cudnn_frontend",
            "//hlo",
            "@dlpack",
            "@xla_ffi",
            nanobind,
        ],
    )
