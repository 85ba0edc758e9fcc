#!/usr/bin/env bash
# Called by `./dev bundle DIR`. Copies stripped programs, the conda libraries that
# they need, the wheel in $2 and the scripts.
# The other machine supplies glibc, libstdc++ and CUDA.
set -euo pipefail
out=$1

add_program() {
  install -D -m755 "$1" "$out/$2"
  strip "$out/$2"
  patchelf --set-rpath '$ORIGIN/../lib' "$out/$2"
  # The conda libraries find each other through $ORIGIN.
  for library in $(ldd "$1" | awk '$1 ~ /^lib(absl_|gtest|gmock)/ {print $1}'); do
    install -D -m755 -s "$CONDA_PREFIX/lib/$library" "$out/lib/$library"
  done
}

add_program bazel-bin/cli/sednn bin/sednn
add_program bazel-bin/tests/gpu_test bin/gpu_test
add_program bazel-bin/examples/runtime/backend bin/backend
add_program bazel-bin/benchmarks/launch_cost bin/launch_cost
python -m zipfile --extract "$2" "$out/site"
cp -r --parents tests/saved examples/*.graph examples/*.py docs/*.md README.md \
  $(git ls-files tests/python 'benchmarks/*.py') \
  tools/count_tests.py tools/public_api.py pyproject.toml "$out"
install -m755 tools/run_bundle.sh "$out/run"
echo "dev: on a machine with a GPU, run $out/run"
