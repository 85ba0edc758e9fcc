load("@rules_cc//cc:defs.bzl", "cc_binary")
load(":extension.bzl", "extension")

# What the package needs beside its Python sources. `./dev` finds the headers.
filegroup(
    name = "generated",
    srcs = [
        "_native.abi3.so",
        "_native.pyi",
        "_ops.py",
    ],
)

extension(
    name = "_native.abi3.so",
    nanobind = "@nanobind//:stable_abi",
)

extension(
    name = "_native.cpython-311-x86_64-linux-gnu.so",
    nanobind = "@nanobind//:oldest_abi",
)

genrule(
    name = "write_stub",
    srcs = [
        "_native.abi3.so",
        "@nanobind//:stubgen.py",
        "@python//bin:python",
    ],
    outs = ["_native.pyi"],
    cmd = "$(location @python//bin:python) -I $(location @nanobind//:stubgen.py) --quiet --include-private" +
          " --import $$(dirname $(location _native.abi3.so)) --module _native --output-file $@",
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
