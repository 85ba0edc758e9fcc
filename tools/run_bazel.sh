# Sourced by ./dev: runs Bazel in the active conda environment.

# conda's `bazel` is a wrapper that splits arguments at spaces. Bazel's helper
# programs find their libraries only under this output root.
bazel() {
  bazel-real --output_user_root="$CONDA_PREFIX/share/bazel" ${output_base:+"--output_base=$output_base"} \
    "$1" --disk_cache="$cache/objects" "${@:2}"
}

has_cuda() {
  bazel query --noshow_progress 'deps(//:sednn, 1)' 2>/dev/null | grep -x //cuda:cuda >/dev/null
}

# Later builds are without CUDA. They get a server and outputs of their own, so
# they neither wait for the usual build nor make it look for the toolkit again.
output_base=
leave_out_cuda() {
  export CUDA_PATH=/nonexistent
  output_base=$CONDA_PREFIX/share/bazel/host-$(sha256sum <<<"$PWD" | cut -c1-12)
}

# Leaves the headers in folder $1, and Bazel's flags in its file $2.
precompile_headers() {
  local tests=//tests/... actions flags
  has_cuda || tests=//tests:host_test
  {
    actions=$(bazel aquery "${@:3}" --output=jsonproto "mnemonic(CppCompile, deps(//cli:sednn + $tests))") &&
      flags=$(python tools/precompiled_headers.py "$(bazel info "${@:3}" output_base)" "$1" <<<"$actions") &&
      echo "$flags" >"$1/$2"
  } 2>"$1/log"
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
    [[ -e $folder/$key.flags ]] || precompile_headers "$folder" "$key.flags" "$@" 9>&- || {
      echo "dev: building without precompiled headers; see $folder/log" >&2 && exit
    }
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
  if [[ $1 == test ]]; then
    # See tests/harness/kernel_cache.h. A change to device code outdates all of them.
    mkdir -p "$cache/kernels"
    find "$cache/kernels" -type f -mtime +7 -delete
    flags+=(--sandbox_writable_path="$cache/kernels" --test_env=SEDNN_TEST_KERNELS="$cache/kernels")
  fi
  bazel "$1" "${flags[@]}" "${@:2}"
}
