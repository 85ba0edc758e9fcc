"""C++ rules that compile their sources a dozen at a time, which halves the work.

With `--define=merge=none`, each source compiles alone.
"""

load("@rules_cc//cc:defs.bzl", _cc_binary = "cc_binary", _cc_library = "cc_library", _cc_test = "cc_test")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _merged_sources_impl(ctx):
    # Only the script knows how many it needs, so spare ones may stay empty. A tree artifact
    # would not do: Bazel links its objects lazily even under `alwayslink`, which drops tests.
    dozens = (len(ctx.files.srcs) + 11) // 12
    names = ["%s%d.cc" % (kind, i) for kind, count in [("part", dozens), ("spare", dozens + 2)] for i in range(count)]
    outputs = [ctx.actions.declare_file(ctx.label.name + "/" + name) for name in names]
    contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps if CcInfo in dep]
    headers = depset(ctx.files.hdrs, transitive = [context.headers for context in contexts]).to_list()
    ctx.actions.run(
        executable = ctx.file._python,
        arguments = ["-I", ctx.file._script.path, str(len(outputs))] + [file.path for file in outputs + ctx.files.srcs],
        inputs = ctx.files.srcs + [ctx.file._script] + [h for h in headers if h.is_source and not h.owner.workspace_name],
        outputs = outputs,
        mnemonic = "MergeSources",
    )
    return [DefaultInfo(files = depset(outputs))]

_merged_sources = rule(
    implementation = _merged_sources_impl,
    attrs = {
        "deps": attr.label_list(allow_files = True),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cc"]),
        "_python": attr.label(default = "@python//bin:python", allow_single_file = True),
        "_script": attr.label(default = "//tools:merge_sources.py", allow_single_file = True),
    },
)

def _declare(cc_rule, name, srcs, **kwargs):
    sources = [src for src in srcs if src.endswith(".cc")]
    if len(sources) > 2:
        others = [src for src in srcs if src not in sources]
        _merged_sources(
            name = name + "_merged",
            srcs = sources,
            hdrs = others + kwargs.get("hdrs", []),
            deps = kwargs.get("deps", []),
            tags = ["manual"],
            testonly = kwargs.get("testonly", cc_rule == _cc_test),
        )
        srcs = select({
            Label(":merge_none"): srcs,
            "//conditions:default": [name + "_merged"] + others,
        })
    cc_rule(name = name, srcs = srcs, **kwargs)

def cc_binary(name, srcs = [], **kwargs):
    _declare(_cc_binary, name, srcs, **kwargs)

def cc_library(name, srcs = [], **kwargs):
    _declare(_cc_library, name, srcs, **kwargs)

def cc_test(name, srcs = [], **kwargs):
    _declare(_cc_test, name, srcs, **kwargs)
