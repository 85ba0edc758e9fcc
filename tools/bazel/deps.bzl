"""External dependencies. A repository the caller has already declared is kept."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":repo_rules.bzl", "cuda_repository", "generated_repository", "prefix_repository")

# Upstream Abseil labels in use. Add only names that exist upstream, or the
# build breaks for consumers who bring their own Abseil.
_ABSL_TARGETS = {
    "cleanup": ["cleanup"],
    "functional": ["function_ref"],
    "log": ["check", "globals", "initialize", "log"],
    "status": ["status", "statusor"],
    "strings": ["cord", "str_format", "strings"],
    "time": ["time"],
    "types": ["span"],
}

_HEADER_ONLY = {
    "cli11": {"include/CLI": "include/CLI"},
    "dlpack": {"include/dlpack": "include/dlpack"},
    "eigen": {"include": "include/eigen3"},
    "nlohmann_json": {"include/nlohmann": "include/nlohmann"},
    "xxhash": {"include/xxhash.h": "include/xxhash.h"},
}

# The prebuilt Abseil was compiled with NDEBUG, where Mutex::Dtor is inline and
# empty, so it lacks the symbol that builds with assertions refer to.
_ABSL_PREBUILT = """\
#include "absl/synchronization/mutex.h"
#ifndef NDEBUG
__attribute__((weak)) void absl::Mutex::Dtor() {}
#endif
"""

def _absl_packages():
    alias = 'alias(name = "%s", actual = "//:absl", visibility = ["//visibility:public"])\n'
    return {
        "absl/%s/BUILD" % package: "".join([alias % name for name in names])
        for package, names in _ABSL_TARGETS.items()
    }

def _forward(*rules):
    return "".join(["def %s(**kwargs):\n    native.%s(**kwargs)\n\n" % (r, r) for r in rules])

def _export(name):
    # A file that binds the name cannot also read the builtin, so another reads it.
    return 'load("//cc:builtins.bzl", "builtins")\n\n%s = builtins.%s\n' % (name, name)

def sednn_offline_shims():
    """Stands in for the three rule sets that Bazel 7 itself would download.

    Skip this in a workspace that can fetch the real ones.
    """
    maybe(
        generated_repository,
        name = "rules_cc",
        files = {
            "cc/BUILD": "",
            "cc/builtins.bzl": "builtins = struct(CcInfo = CcInfo, cc_common = cc_common)\n",
            "cc/common/BUILD": "",
            "cc/common/cc_common.bzl": _export("cc_common"),
            "cc/common/cc_info.bzl": _export("CcInfo"),
            "cc/defs.bzl": _forward("cc_binary", "cc_import", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"),
        },
    )
    maybe(
        generated_repository,
        name = "rules_python",
        files = {
            "python/BUILD": "",
            "python/defs.bzl": _forward("py_binary", "py_library", "py_test"),
        },
    )
    maybe(
        generated_repository,
        name = "bazel_skylib",
        files = {
            "BUILD": "",
            "bzl_library.bzl": "def bzl_library(name, **_kwargs):\n    native.filegroup(name = name)\n",
        },
    )

def sednn_deps():
    """Declares the libraries, taken from the active conda environment."""
    maybe(
        prefix_repository,
        name = "com_google_absl",
        build_file = Label("//third_party:absl.BUILD"),
        files = _absl_packages() | {"prebuilt.cc": _ABSL_PREBUILT},
        library_prefixes = ["libabsl_"],
        links = {"include/absl": "include/absl"},
    )
    maybe(
        prefix_repository,
        name = "com_google_protobuf",
        build_file = Label("//third_party:protobuf.BUILD"),
        files = {"bazel/BUILD": ""},
        copies = {
            Label("//third_party:proto_rules.bzl"): "bazel/cc_proto_library.bzl bazel/proto_library.bzl",
        },
        library_prefixes = ["libprotobuf.a", "libutf8_validity.a"],
        links = {
            "bin/protoc": "bin/protoc",
            "include/google/protobuf": "include/google/protobuf",
            "include/utf8_range.h": "include/utf8_range.h",
            "include/utf8_validity.h": "include/utf8_validity.h",
        },
    )
    maybe(
        prefix_repository,
        name = "com_google_googletest",
        build_file = Label("//third_party:googletest.BUILD"),
        library_prefixes = ["libgmock", "libgtest"],
        links = {"include/gmock": "include/gmock", "include/gtest": "include/gtest"},
    )
    for name, links in _HEADER_ONLY.items():
        maybe(
            prefix_repository,
            name = name,
            build_file = Label("//third_party:header_only.BUILD"),
            links = links,
        )
    maybe(
        prefix_repository,
        name = "cudnn_frontend",
        build_file = Label("//third_party:header_only.BUILD"),
        links = {"include": "lib/python3.12/site-packages/include"},
        variable = "CUDNN_FRONTEND_PATH",
    )
    maybe(
        prefix_repository,
        name = "nanobind",
        build_file = Label("//third_party:nanobind.BUILD"),
        links = {
            path: "lib/python3.12/site-packages/nanobind/" + path
            for path in ["ext", "include", "src", "stubgen.py"]
        },
    )
    maybe(
        prefix_repository,
        name = "xla_ffi",
        build_file = Label("//third_party:header_only.BUILD"),
        links = {"include/xla/ffi": "lib/python3.12/site-packages/jaxlib/include/xla/ffi"},
        variable = "JAXLIB_PATH",
    )
    maybe(
        prefix_repository,
        name = "python",
        build_file = Label("//third_party:header_only.BUILD"),
        files = {"bin/BUILD": 'exports_files(["python"])'},
        links = {"bin/python": "bin/python", "include": "include/python3.12"},
    )
    maybe(
        prefix_repository,
        name = "oldest_python",
        build_file = Label("//third_party:header_only.BUILD"),
        links = {"include": "include/python3.11"},
        variable = "OLDEST_PYTHON_PATH",
    )
    maybe(cuda_repository, name = "local_cuda")

libraries = module_extension(
    implementation = lambda _: sednn_deps(),
    doc = "`sednn_deps`, for MODULE.bazel.",
)
