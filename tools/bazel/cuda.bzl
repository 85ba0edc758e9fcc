"""Compiles .cu files with nvcc, using the C++ toolchain as the host compiler."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")
load("@local_cuda//:config.bzl", "CUDA_FOUND", "NVCC")
load("@rules_cc//cc:defs.bzl", "cc_library")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

# Machine code for Ampere and Hopper, and PTX for every later chip.
_GENCODE = [
    "arch=compute_80,code=sm_80",
    "arch=compute_90,code=[sm_90,compute_90]",
]

def if_cuda(present, absent = []):
    return present if CUDA_FOUND else absent

# As `target_compatible_with`, this makes `//...` skip a target without CUDA.
NEEDS_CUDA = if_cuda([], [Label("//tools/bazel:missing_cuda")])

def _cuda_objects_impl(ctx):
    toolchain = find_cpp_toolchain(ctx)
    cc = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    flags = ctx.actions.args()
    flags.add_all(["-c", "-std=c++20", "-O3", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC"])
    flags.add("-ccbin", toolchain.compiler_executable)
    flags.add_all(_GENCODE, format_each = "-gencode=%s")
    if ctx.var["COMPILATION_MODE"] == "opt":
        flags.add("-DNDEBUG")
    flags.add_all(cc.defines, format_each = "-D%s")
    flags.add_all(depset(transitive = [cc.includes, cc.quote_includes]), format_each = "-I%s")
    flags.add_all(cc.system_includes, before_each = "-isystem")

    objects = []
    for src in ctx.files.srcs:
        obj = ctx.actions.declare_file("_objs/%s/%s.pic.o" % (ctx.label.name, src.basename))
        ctx.actions.run(
            executable = NVCC,
            arguments = [flags, src.path, "-o", obj.path],
            inputs = depset([src], transitive = [cc.headers, toolchain.all_files]),
            outputs = [obj],
            mnemonic = "CudaCompile",
            progress_message = "Compiling %s with nvcc" % src.short_path,
            use_default_shell_env = True,
        )
        objects.append(obj)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects = rule(
    implementation = _cuda_objects_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    toolchains = use_cpp_toolchain(),
)

def cuda_library(name, srcs, hdrs, deps = [], **kwargs):
    """A cc_library whose srcs are .cu files."""
    deps = deps + [Label("@local_cuda//:cudart")]
    private = {"target_compatible_with": NEEDS_CUDA, "visibility": ["//visibility:private"]}
    cc_library(name = name + "_hdrs", textual_hdrs = hdrs, deps = deps, **private)
    _cuda_objects(name = name + "_objs", srcs = srcs, deps = [name + "_hdrs"], **private)
    cc_library(name = name, srcs = [name + "_objs"], textual_hdrs = hdrs, deps = deps, linkstatic = True, **kwargs)
