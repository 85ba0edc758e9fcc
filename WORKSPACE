workspace(name = "sednn")

load("//tools/bazel:deps.bzl", "sednn_deps", "sednn_offline_shims")

sednn_offline_shims()

sednn_deps()
