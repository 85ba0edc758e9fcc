"""Repository rules that expose already-installed packages to Bazel."""

def _generated_repository_impl(ctx):
    for path, content in ctx.attr.files.items():
        ctx.file(path, content, executable = False)

generated_repository = repository_rule(
    implementation = _generated_repository_impl,
    attrs = {"files": attr.string_dict(doc = "Repository path -> content.")},
)

def _prefix_repository_impl(ctx):
    # Bzlmod puts the module and the extension before it.
    name = ctx.name.replace("~", "+").split("+")[-1]
    prefix = ctx.getenv(ctx.attr.variable)
    if not prefix:
        fail("@%s needs $%s: use ./dev, or activate environment.yml." % (name, ctx.attr.variable))
    for link, target in ctx.attr.links.items():
        path = ctx.path(prefix).get_child(target)
        if not path.exists:
            fail("@%s: %s is missing. Is this the environment in environment.yml?" % (name, path))
        ctx.symlink(path, link)
    for library in ctx.path(prefix).get_child("lib").readdir(watch = "yes"):
        if any([library.basename.startswith(p) for p in ctx.attr.library_prefixes]):
            ctx.symlink(library, "lib/" + library.basename)
    ctx.template("BUILD", ctx.attr.build_file, {"%{name}": name, "%{prefix}": prefix}, executable = False)
    for source, paths in ctx.attr.copies.items():
        for path in paths.split(" "):
            ctx.template(path, source, executable = False)
    _generated_repository_impl(ctx)

prefix_repository = repository_rule(
    implementation = _prefix_repository_impl,
    attrs = {
        "build_file": attr.label(mandatory = True, doc = "%{name} and %{prefix} are substituted."),
        "copies": attr.label_keyed_string_dict(doc = "File -> repository paths, apart by spaces."),
        "files": attr.string_dict(doc = "Repository path -> content."),
        "library_prefixes": attr.string_list(doc = "Links $CONDA_PREFIX/lib/<prefix>* into lib/."),
        "links": attr.string_dict(doc = "Repository path -> path under the prefix."),
        "variable": attr.string(default = "CONDA_PREFIX", doc = "Names the prefix."),
    },
    configure = True,
)

def _find(ctx, roots, candidates):
    for root in roots:
        for candidate in candidates:
            if root and ctx.path(root).get_child(candidate).exists:
                return ctx.path(root).get_child(candidate)
    return None

def _cuda_repository_impl(ctx):
    root = ctx.getenv("CUDA_PATH") or ctx.getenv("CUDA_HOME") or "/usr/local/cuda"
    target = "targets/x86_64-linux/"
    nvcc = _find(ctx, [root], ["bin/nvcc"])
    cuda_h = _find(ctx, [root], [d + "include/cuda_runtime.h" for d in ["", target]])
    lib_dirs = ["lib64/", "lib/", target + "lib/", "lib/x86_64-linux-gnu/"]
    cudart = _find(ctx, [root], [d + "libcudart_static.a" for d in lib_dirs])
    cudnn_roots = [ctx.getenv("CUDNN_PATH"), root, "/usr"]
    cudnn_h = _find(ctx, cudnn_roots, ["include/cudnn.h", "include/x86_64-linux-gnu/cudnn.h"])
    cudnn_so = _find(ctx, cudnn_roots, [d + "libcudnn.so.9" for d in lib_dirs])

    found = all([nvcc, cuda_h, cudart, cudnn_h, cudnn_so])
    if found:
        ctx.symlink(cuda_h.dirname, "cuda/include")
        for header in cudnn_h.dirname.readdir():
            if header.basename.startswith("cudnn"):
                ctx.symlink(header, "cudnn/include/" + header.basename)
    ctx.template("BUILD", Label("//third_party:cuda.BUILD"), {
        "%{cudart_dir}": str(cudart.dirname) if found else "",
        "%{cudnn_dir}": str(cudnn_so.dirname) if found else "",
    }, executable = False)
    ctx.file("config.bzl", 'CUDA_FOUND = %s\nNVCC = "%s"\n' % (found, nvcc), executable = False)

cuda_repository = repository_rule(
    implementation = _cuda_repository_impl,
    doc = "The CUDA toolkit in $CUDA_PATH and the cuDNN in $CUDNN_PATH, if both exist.",
    configure = True,
)
