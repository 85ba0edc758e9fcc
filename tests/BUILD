load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")

cc_library(
    name = "harness",
    testonly = True,
    srcs = [
        "conformance/cases.cc",
        "conformance/random_graph.cc",
        "harness/harness.cc",
    ],
    hdrs = glob([
        "conformance/*.h",
        "harness/*.h",
    ]),
    data = ["//examples:graphs"],
    deps = [
        "//:host",
        "@com_google_googletest//:gtest_main",
    ],
)

# Tests of whichever device the binary's `TestExecutor` gives.
cc_library(
    name = "device_tests",
    testonly = True,
    srcs = glob([
        "conformance/*_test.cc",
        "dnn/*_test.cc",
        "stream_executor/*_test.cc",
    ]),
    deps = [":harness"],
    alwayslink = True,
)

cc_test(
    name = "host_test",
    srcs = ["harness/host_executor.cc"] + glob(
        ["dnn/*/*_test.cc"],
        allow_empty = True,
    ),
    deps = [
        ":device_tests",
        ":harness",
    ],
)

# Skips every test where there is no GPU.
cc_test(
    name = "gpu_test",
    size = "large",
    srcs = [
        "cuda/gpu_test.cc",
        "harness/cuda_executor.cc",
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
    srcs = ["cuda/described_gpu_test.cc"],
    shard_count = 2,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":harness",
        "//:sednn",
    ],
)
