filegroup(
    name = "graphs",
    srcs = glob(["*.graph"]),
    visibility = ["//tests:__subpackages__"],
)
