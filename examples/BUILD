load("@rules_cc//cc:defs.bzl", "cc_test")

filegroup(
    name = "graphs",
    srcs = glob(["*.graph"]),
    visibility = ["//tests:__subpackages__"],
)

# It checks its own result, and that the headers are C++17.
cc_test(
    name = "frontend",
    size = "small",
    srcs = ["frontend.cc"],
    copts = ["-std=c++17"],
    deps = ["//frontend:cudnn_frontend"],
)
