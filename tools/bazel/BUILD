# No platform has this value. Bazel's own `incompatible` would need a download.
constraint_setting(name = "toolkit")

constraint_value(
    name = "missing_cuda",
    constraint_setting = ":toolkit",
    visibility = ["//visibility:public"],
)

# See merged.bzl.
config_setting(
    name = "merge_none",
    define_values = {"merge": "none"},
    visibility = ["//visibility:public"],
)
