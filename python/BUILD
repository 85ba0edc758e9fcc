load("@local_python//:config.bzl", "PYTHON")
load("@rules_cc//cc:defs.bzl", "cc_binary")

# What the package needs beside its Python sources. `./dev` sets $JAXLIB_PATH.
filegroup(
    name = "generated",
    srcs = [
        "_native.pyi",
        "_native.so",
        "_ops.py",
    ],
)

cc_binary(
    name = "_native.so",
    srcs = glob([
        "native/*.cc",
        "native/*.h",
    ]),
    copts = [
        "-fvisibility=hidden",
        "-O1",
    ],
    # PyTorch and JAX have their own CUDA runtime, Abseil and protobuf.
    linkopts = ["-Wl,--version-script=$(location native/exports.lds)"],
    linkshared = True,
    deps = [
        "native/exports.lds",
        "//cli:commands",
        "@dlpack",
        "@nanobind",
        "@xla_ffi",
    ],
)

genrule(
    name = "write_stub",
    srcs = [
        "_native.so",
        "@nanobind//:stubgen.py",
    ],
    outs = ["_native.pyi"],
    cmd = PYTHON + " -I $(location @nanobind//:stubgen.py) --quiet --include-private" +
          " --import $$(dirname $(location _native.so)) --module _native --output-file $@",
)

cc_binary(
    name = "write_ops",
    srcs = ["write_ops.cc"],
    deps = ["//:host"],
)

# The program is in `srcs`, since a tool would have the library compiled again.
genrule(
    name = "run_write_ops",
    srcs = [":write_ops"],
    outs = ["_ops.py"],
    cmd = "$(location :write_ops) > $@",
)
