load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "sednn",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//:sednn",
        "@cli11",
        "@com_google_absl//absl/log:initialize",
        "@nlohmann_json",
    ],
)
