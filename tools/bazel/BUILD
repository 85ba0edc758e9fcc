# No platform has this value. Bazel's own `incompatible` would need a download.
constraint_setting(name = "toolkit")

constraint_value(
    name = "missing_cuda",
    constraint_setting = ":toolkit",
    visibility = ["//visibility:public"],
)
