load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")
load("//tools/bazel:layers.bzl", "layers_above", "revised_sources")

genrule(
    name = "embed",
    srcs = ["//cuda/device:sources"],
    outs = ["device_headers.inc"],
    cmd = """for file in $(SRCS); do
      echo "{\\"cuda/device/$${file##*cuda/device/}\\", R\\"embedded($$(cat $$file)\n)embedded\\"},"
    done > $@""",
)

cc_library(
    name = "jit",
    srcs = glob(["*.cc"]) + ["device_headers.inc"],
    hdrs = glob(["*.h"]),
    target_compatible_with = NEEDS_CUDA,
    visibility = layers_above(),
    deps = [
        "//cuda/runtime",
    ],
)

revised_sources(name = "sources")
