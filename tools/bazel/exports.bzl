"""The version script of the shared library."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

def _public_names_impl(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".lds")
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps])
    ctx.actions.run(
        executable = ctx.file._python,
        arguments = ["-I", ctx.file._script.path, script.path, ctx.label.workspace_root or "."],
        inputs = [ctx.file._script] + [h for h in headers.to_list() if h.owner.workspace_name == ctx.label.workspace_name],
        outputs = [script],
        mnemonic = "PublicNames",
    )
    return [DefaultInfo(files = depset([script]))]

public_names = rule(
    implementation = _public_names_impl,
    doc = "Exports what the public headers among those of `deps` declare, and nothing else.",
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "_python": attr.label(default = "@python//bin:python", allow_single_file = True),
        "_script": attr.label(default = "//tools:public_api.py", allow_single_file = True),
    },
)
