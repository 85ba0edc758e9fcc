load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "backend",
    srcs = ["backend.cc"],
    deps = [
        "@sednn",
        "@sednn//proto",
    ],
)
