# Sourced by ./dev: creates and activates the pinned conda environments.

cache=${SEDNN_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sednn-dev}

# Prints the folder of the environment that file $1 describes, creating it if
# needed. The folder is named by the file's hash, so all checkouts share it.
ensure_environment() {
  local prefix tool
  prefix=$cache/env-$(sha256sum <"$1" | cut -c1-12)
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    tool=$(type -P micromamba mamba conda | head -n 1) || true
    tool=${tool:-${MAMBA_EXE:-${CONDA_EXE:-}}}
    if [[ -z $tool ]]; then
      echo "dev: install micromamba, mamba or conda first." >&2
      exit 1
    fi
    echo "dev: installing $1 into $prefix (once)" >&2
    rm -rf "$prefix"
    if ! "$tool" env create --yes --prefix "$prefix" --file "$1" &>"$prefix.log"; then
      tail -n 30 "$prefix.log" >&2
      exit 1
    fi
    touch "$prefix/.complete"
  ) 9>"$prefix.lock" || return
  echo "$prefix"
}

# `micromamba run` would hang on Bazel's server, which keeps its pipe open.
activate_environment() {
  export CONDA_PREFIX=$1 PATH=$1/bin:$PATH
  set +u
  for script in "$1"/etc/conda/activate.d/*.sh; do source "$script"; done
  set -u
}

# conda's `bazel` is a wrapper that splits arguments at spaces. Bazel's helper
# programs find their libraries only under this output root.
bazel() {
  bazel-real --output_user_root="$CONDA_PREFIX/share/bazel" ${output_base:+"--output_base=$output_base"} \
    "$1" --disk_cache="$cache/objects" "${@:2}"
}

# Later builds are without CUDA. They get a server and outputs of their own, so
# they neither wait for the usual build nor make it look for the toolkit again.
output_base=
leave_out_cuda() {
  export CUDA_PATH=/nonexistent
  output_base=$CONDA_PREFIX/share/bazel/host-$(sha256sum <<<"$PWD" | cut -c1-12)
}

# Prints Bazel's flags for precompiled headers, in the configuration that the
# arguments choose. They are worked out again when the sources' names or the
# build files change.
precompiled_header_flags() {
  local folder key
  folder=$("$CC" -print-sysroot)/usr/include/sednn
  key=$({
    echo "$* ${CUDA_PATH:-} ${CUDA_HOME:-} ${CUDNN_PATH:-}"
    find . -name '*.cc' | sort
    find . -name BUILD -o -name '*.bzl' -o -name '*.bazelrc' | sort | xargs cat tools/precompiled_headers.py
  } | sha256sum | cut -c1-16)
  mkdir -p "$folder"
  (
    flock 9
    if [[ ! -e $folder/$key.flags ]]; then
      # If this fails, the build goes without, and reports any fault of a BUILD file.
      actions=$(bazel aquery "$@" --output=jsonproto 'mnemonic(CppCompile, deps(//cli/... + //tests/...))' 2>/dev/null 9>&-) &&
        flags=$(python tools/precompiled_headers.py "$(bazel info "$@" output_base 2>/dev/null 9>&-)" "$folder" <<<"$actions") &&
        echo "$flags" >"$folder/$key.flags" || exit 0
    fi
    grep . "$folder/$key.flags"
  ) 9>"$folder/lock"
}

# `bazel`, with precompiled headers, unless the arguments ask for Clang or for
# compiler flags that the headers were not made with.
fast_bazel() {
  local flags=() configs other=' (--config=fuzz|--[a-z_]*(copt|cxxopt)|--compilation_mode|-c )'
  if [[ $1 =~ ^(aquery|build|cquery|run|test)$ && ! " $*" =~ $other ]]; then
    mapfile -t configs < <(printf '%s\n' "$@" | grep '^--config=')
    mapfile -t flags < <(precompiled_header_flags "${configs[@]}")
  fi
  bazel "$1" "${flags[@]}" "${@:2}"
}
