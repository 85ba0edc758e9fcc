# Sourced by ./dev: lets Bzlmod resolve without a registry.

# Makes stand-ins in folder $1 for the modules that Bazel's own needs, and prints the flags
# that select them. Two are repositories that the current workspace has set up.
offline_module_flags() {
  local name external
  external=$(bazel info output_base)/external
  echo --enable_bzlmod --noenable_workspace --lockfile_mode=off "--registry=file://$1/registry"
  for name in apple_support buildozer platforms protobuf rules_cc rules_java rules_license rules_proto rules_python zlib; do
    mkdir -p "$1/$name" "$1/registry"
    [[ $name != platforms && $name != rules_cc ]] || cp -rL "$external/$name/." "$1/$name"
    echo "module(name = \"$name\")" >"$1/$name/MODULE.bazel"
    echo "--override_module=$name=$1/$name"
  done
  echo 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")' >>"$1/platforms/MODULE.bazel"
}
