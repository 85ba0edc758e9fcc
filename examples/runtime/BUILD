load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "backend",
    srcs = [
        "backend.cc",
        "runtime.h",
    ],
    deps = [
        "@sednn",
        "@sednn//proto",
    ],
)
