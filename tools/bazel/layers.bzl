"""The order of the library's packages. Includes point down this list only."""

_LAYERS = [
    "frontend",
    "",
    "cuda",
    "cuda/cudnn",
    "cuda/cublas",
    "cuda/codegen",
    "cuda/jit",
    "cuda/kernels",
    "cuda/runtime",
    "cuda/device",
    "hlo",
    "dnn",
    "dnn/host",
    "dnn/compiler",
    "dnn/compiler/piece",
    "dnn/reference",
    "dnn/io",
    "dnn/ops",
    "dnn/graph",
    "stream_executor/host",
    "stream_executor",
    "proto",
    "support",
]

def layers_above():
    """The visibility of the calling package: the layers above it, and tests."""
    above = _LAYERS[:_LAYERS.index(native.package_name())]
    return ["//%s:__pkg__" % layer for layer in above] + ["//tests:__subpackages__"]

def revised_sources(name):
    """Declares the calling package's files, on which cached tuning results depend."""
    native.filegroup(
        name = name,
        srcs = native.glob(["**/*.cc", "**/*.cu", "**/*.cuh", "**/*.h"], allow_empty = True),
        visibility = ["//cuda:__pkg__"],
    )
