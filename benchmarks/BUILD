load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools/bazel:cuda.bzl", "NEEDS_CUDA")

# Needs $CUDNN_FRONTEND_PATH, which `./dev bundle` and `./dev lint` set.
cc_binary(
    name = "launch_cost",
    srcs = ["launch_cost.cc"],
    local_defines = ["CUDNN_FRONTEND_SKIP_JSON_LIB"],
    tags = ["manual"],
    target_compatible_with = NEEDS_CUDA,
    deps = [
        "//:sednn",
        "@cudnn_frontend",
        "@local_cuda//:linked",
        "@nlohmann_json",
    ],
)
