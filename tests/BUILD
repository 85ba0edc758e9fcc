load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")

cc_library(
    name = "harness",
    testonly = True,
    srcs = [
        "conformance/attention_options.cc",
        "conformance/cases.cc",
        "conformance/random_graph.cc",
        "harness/harness.cc",
    ] + glob(["conformance/cases/*.cc"]),
    hdrs = glob([
        "conformance/**/*.h",
        "harness/*.h",
    ]),
    data = ["//examples:graphs"],
    deps = [
        "//dnn",
        "//stream_executor/host",
        "@com_google_googletest//:gtest_main",
    ],
)

# These test whichever device the binary's `TestExecutor` gives.
cc_library(
    name = "conformance_tests",
    testonly = True,
    srcs = glob(["conformance/*_test.cc"]),
    deps = [":harness"],
    alwayslink = True,
)

cc_library(
    name = "device_tests",
    testonly = True,
    srcs = glob([
        "dnn/*_test.cc",
        "stream_executor/*_test.cc",
    ]),
    deps = [":conformance_tests"],
    alwayslink = True,
)

cc_test(
    name = "host_test",
    size = "large",
    srcs = ["harness/host_executor.cc"] + glob(
        ["dnn/*/*_test.cc"],
        allow_empty = True,
    ),
    shard_count = 2,
    deps = [
        ":device_tests",
        ":harness",
        "//:host",
    ],
)

# Skips every test where there is no GPU.
cc_test(
    name = "gpu_test",
    size = "large",
    srcs = [
        "cuda/gpu_test.cc",
        "harness/cuda_executor.cc",
        "harness/late_inputs.cc",
    ],
    tags = ["local"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":device_tests",
        ":harness",
        "//:sednn",
    ],
)

# Real cuDNN and NVRTC, for GPUs that are only described.
cc_test(
    name = "described_gpu_test",
    size = "large",
    srcs = glob(["cuda/described_*_test.cc"]),
    shard_count = 2,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":harness",
        "//:sednn",
    ],
)

# The generated kernels' source, run on the CPU. Each takes a call of the compiler,
# so only the first hundred random graphs run.
cc_test(
    name = "emulated_gpu_test",
    size = "large",
    srcs = [
        "cuda/emulated_dnn.cc",
        "harness/host_executor.cc",
    ],
    args = ["--gtest_filter=*ConformanceTest*:*RandomGraphTest*/?:*RuleTest.AnyStrides*:*RuleTest.Nan*"],
    data = ["cuda/emulated_device.inc"],
    env = {"CC": "$(CC)"},
    shard_count = 2,
    target_compatible_with = NEEDS_CUDA,
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    deps = [
        ":conformance_tests",
        ":harness",
        "//cuda/codegen",
    ],
)
