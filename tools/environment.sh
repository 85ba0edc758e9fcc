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
