load("//tools/bazel:cuda.bzl", "NEEDS_CUDA", "cuda_library")
load("//tools/bazel:merged.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "harness",
    testonly = True,
    srcs = [
        "conformance/attention_options.cc",
        "conformance/cases.cc",
        "conformance/random_graph.cc",
        "harness/call_test.cc",
        "harness/greedy_engine.cc",
        "harness/group.cc",
        "harness/harness.cc",
        "harness/kept_promises.cc",
    ] + glob(["conformance/cases/*.cc"]),
    hdrs = glob(["conformance/**/*.h"]) + [
        "harness/call_test.h",
        "harness/forwarding_engine.h",
        "harness/greedy_engine.h",
        "harness/group.h",
        "harness/harness.h",
        "harness/kept_promises.h",
        "harness/late_inputs.h",
    ],
    data = ["//examples:graphs"] + glob(["saved/**"]),
    deps = [
        "//dnn",
        "//stream_executor/host",
        "@com_google_googletest//:gtest_main",
    ],
)

cc_library(
    name = "kernel_cache",
    testonly = True,
    srcs = ["harness/kernel_cache.cc"],
    hdrs = ["harness/kernel_cache.h"],
    deps = [":harness"],
)

cc_library(
    name = "planted_dnn",
    testonly = True,
    srcs = ["harness/planted_dnn.cc"],
    hdrs = ["harness/planted_dnn.h"],
    deps = [
        "//dnn",
        "//dnn/host",
        "//stream_executor/host",
    ],
)

cc_library(
    name = "fuzzed_parsers",
    testonly = True,
    srcs = ["fuzz/parsers.cc"],
    hdrs = ["fuzz/parsers.h"],
    deps = [
        ":planted_dnn",
        "//hlo",
        "//proto",
    ],
)

# For `./dev fuzz`.
cc_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":fuzzer_entry"],
)

cc_library(
    name = "fuzzer_entry",
    testonly = True,
    srcs = ["fuzz/fuzzer.cc"],
    deps = [
        ":fuzzed_parsers",
        "@com_google_absl//absl/log:globals",
    ],
    alwayslink = True,
)

# The tests with threads, which `./dev races` runs under ThreadSanitizer.
cc_test(
    name = "threads_test",
    size = "large",
    srcs = [
        "dnn/calls/calls_test.cc",
        "dnn/compiler/plan_control_test.cc",
        "dnn/compiler/tuner_test.cc",
        "dnn/specializer_test.cc",
        "dnn/stress_test.cc",
        "harness/host_executor.cc",
        "stream_executor/runtime_test.cc",
    ],
    args = ["--gtest_filter=-StressTest.*Memory*"],
    tags = ["manual"],
    deps = [
        ":harness",
        ":planted_dnn",
        "//:host",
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
        "dnn/calls/*_test.cc",
        "stream_executor/*_test.cc",
    ]),
    deps = [":conformance_tests"],
    alwayslink = True,
)

cc_test(
    name = "host_test",
    size = "large",
    srcs = [
        "fuzz/corpus_test.cc",
        "harness/host_executor.cc",
    ] + glob(
        [
            "dnn/*/**/*.h",
            "dnn/*/**/*_test.cc",
            "hlo/*_test.cc",
        ],
        exclude = ["dnn/calls/**"],
    ),
    data = glob(["fuzz/corpus/**"]),
    shard_count = 8,
    deps = [
        ":device_tests",
        ":fuzzed_parsers",
        ":harness",
        ":planted_dnn",
        "//:host",
        "//hlo",
        "//hlo:proto",
    ],
)

cc_test(
    name = "frontend_test",
    srcs = glob(["frontend/*"]),
    data = glob(["saved/1/frontend*"]),
    deps = [
        "//frontend:cudnn_frontend",
        "@com_google_googletest//:gtest_main",
        "@nlohmann_json",
    ],
)

cuda_library(
    name = "late_copy",
    srcs = ["harness/late_copy.cu"],
    hdrs = ["harness/late_copy.h"],
    deps = ["//cuda/device"],
)

# Skips every test where there is no GPU.
cc_test(
    name = "gpu_test",
    size = "large",
    srcs = [
        "cuda/context_test.cc",
        "cuda/gpu_test.cc",
        "cuda/hopper_attention_test.cc",
        "cuda/kernels_test.cc",
        "cuda/lifetime_test.cc",
        "cuda/memory_test.cc",
        "harness/cuda_executor.cc",
        "harness/late_inputs.cc",
    ],
    tags = ["local"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":device_tests",
        ":harness",
        ":late_copy",
        "//:sednn",
    ],
)

# Real cuDNN and NVRTC, for GPUs that are only described.
cc_test(
    name = "described_gpu_test",
    size = "large",
    timeout = "eternal",
    srcs = glob(["cuda/described_*.cc"]) + ["cuda/mock_nccl.h"],
    data = [":libmock_nccl.so"],
    # NVRTC frees all its memory after each kernel. Returning that to the system takes a tenth of the time.
    env = {"GLIBC_TUNABLES": "glibc.malloc.trim_threshold=1073741824:glibc.malloc.mmap_threshold=33554432"},
    shard_count = 2,
    target_compatible_with = NEEDS_CUDA,
    deps = [
        ":harness",
        ":kernel_cache",
        "//:sednn",
    ],
)

cc_binary(
    name = "libmock_nccl.so",
    testonly = True,
    srcs = [
        "cuda/mock_nccl.cc",
        "cuda/mock_nccl.h",
    ],
    linkopts = ["-Wl,-soname,libnccl.so.2"],
    linkshared = True,
)

# The generated kernels' source, run on the CPU. Each takes a call of the compiler,
# so only the first hundred random graphs run.
cc_test(
    name = "emulated_gpu_test",
    size = "large",
    srcs = [
        "cuda/emulator/emulated_dnn.cc",
        "cuda/emulator/machine.cc",
        "cuda/emulator/machine.h",
        "cuda/emulator/machine_test.cc",
        "harness/host_executor.cc",
    ],
    args = ["--gtest_filter=Machine*:*ConformanceTest*:*RandomGraphTest*/?:*RuleTest.AnyStrides*:*RuleTest.Nan*:-*SizesAsArguments/attention*:*/hopper_*"],
    data = glob(["cuda/emulator/**/*.cuh"]) + [
        "cuda/emulator/machine.h",
        "//cuda/device:sources",
    ],
    env = {"CC": "$(CC)"},
    # The kernels call the machine.
    linkopts = ["-Wl,--export-dynamic-symbol=*emulator*"],
    shard_count = 2,
    target_compatible_with = NEEDS_CUDA,
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
    deps = [
        ":conformance_tests",
        ":harness",
        ":kernel_cache",
        "//cuda/codegen",
    ],
)
