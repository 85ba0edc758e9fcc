#!/usr/bin/env bash
# Runs sednn's GPU tests and benchmarks. It needs no Bazel, but a python3 with
# the packages of tests/python/environment.yml for CUDA, and cudnn-frontend.
# Tests and workloads run on all cores.
#
#   run                     tests, layers and benchmarks
#   run tests [FILTER]      on the system's cuDNN, and on pip's if there is one;
#                           a GoogleTest filter leaves out the Python tests
#   run layers [ARG...]     pytest on the GPU tests of the Python package, on both too
#   run sanitize            compute-sanitizer, on some random graphs and on sednn's kernels
#   run benchmarks [ARG...] any or all workloads and costs; see `run benchmarks --help`
#   run launch_cost, run python_launch, run first_result, run host, run host_sweep
#                           one cost, with flags of its own
#   run tuning_effort [WORD...], run new_shapes [--seed N], run compile_time [DEVICE...],
#   run jax_attention, run jax_programs, run strict_numerics
#                           what tuning gains, the time to a new shape or for a large graph,
#                           attention inside XLA, unchanged Flax models, and what strict numerics cost
#
# Logs go to $SEDNN_REPORTS, or else to reports/ here.
set -uo pipefail
reports=$(realpath -m "${SEDNN_REPORTS:-$(dirname "$0")/reports}")
cd "$(dirname "$0")" || exit
export SEDNN=$PWD/bin/sednn SEDNN_BACKEND=$PWD/bin/backend PYTHONPATH=$PWD/site${PYTHONPATH:+:$PYTHONPATH}
export XLA_PYTHON_CLIENT_PREALLOCATE=false # JAX shares the GPU with PyTorch.
cores=$(env -u OMP_NUM_THREADS nproc)

pip_library() {
  python3 -c "import nvidia.$1 as m; print(list(m.__path__)[0] + '/lib')" 2>/dev/null
}

# Some read or take the device's free memory, and the others need many of its queues.
alone='StressTest.MemoryStaysLevel*:FullDeviceTest.*:*.PeersMatch*'

# Runs the jobs of its input on all cores, with their logs in the folder $1.
# A job is a line: its name, and a command.
pool() { python3 -m benchmarks.harness.pool "$1"; }

# Prints the job named $1, whose command is the other arguments.
job() { echo "$1 $(printf '%q ' "${@:2}")"; }

# Prints jobs for the tests that match $2, under the program in $3 and on, if any. Their results
# go to the folder $1. Shards outnumber the cores, so that a slow one leaves none idle.
shards() {
  local count=$((3 * cores)) shard
  for ((shard = 0; shard < count; ++shard)); do
    job "shard_$shard" env GTEST_TOTAL_SHARDS=$count GTEST_SHARD_INDEX=$shard "${@:3}" bin/gpu_test \
      --gtest_filter="$2" --gtest_output="xml:$1/$shard.xml"
  done
}

# Makes the empty folder $1 for the results of tests on the GPU.
prepare() {
  bin/sednn devices | grep ^cuda || { echo "There is no GPU." && exit 1; }
  rm -rf "$1" "$1_logs" && mkdir -p "$1"
}

# Each worker has one thread, since together they fill the cores. A file's fixtures are made once.
pytest=(env OMP_NUM_THREADS=1 python3 -m pytest -q -m gpu -n "$cores" --dist loadfile)

# $1 names the run, and $2 is an optional filter.
test_once() {
  local folder=$reports/$1 status=0
  prepare "$folder"
  {
    [[ -n ${2:-} ]] || job python "${pytest[@]}" --junitxml="$folder/python.xml" tests/python/test_*.py
    shards "$folder" "${2:--$alone}"
  } | pool "${folder}_logs" || status=1
  if [[ -z ${2:-} ]]; then
    job alone env CUDA_DEVICE_MAX_CONNECTIONS=32 bin/gpu_test --gtest_filter="$alone" \
      --gtest_output="xml:$folder/alone.xml" | pool "${folder}_logs" || status=1
  fi
  python3 tools/count_tests.py "$folder"
  return $status
}

tests() {
  local status=0 folder
  folder=$(pip_library nccl) && export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
  test_once system "$@" || status=1
  if folder=$(pip_library cudnn); then
    LD_LIBRARY_PATH=$folder:${LD_LIBRARY_PATH:-} test_once pip "$@" || status=1
  fi
  return $status
}

# $1 names the run.
layers_once() {
  "${pytest[@]}" --junitxml="$reports/layers_$1.xml" tests/python/*/ "${@:2}"
}

# sednn shares the cuDNN that PyTorch or JAX has loaded. They prefer pip's, and
# refuse an older one unless told otherwise.
layers() {
  local status=0
  layers_once pip "$@" || status=1
  LD_PRELOAD=libcudnn.so.9 PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1 JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 \
    layers_once system "$@" || status=1
  return $status
}

sanitize() {
  local tool cases='*EveryPlanMatches*' kernels graphs spared status=0
  kernels="$cases/row_norm_*:$cases/nhwc_*:$cases/decode_*:$cases/columns*:$cases/tiles_*:$cases/staged_*:$cases/odd_rows_*:$cases/online_*:$cases/spelled_group_norm_*:$cases/slabs_*:$cases/*_pool_*"
  kernels+=":$cases/hopper_*:HopperAttentionTest.EveryTiling*"
  kernels+=":$cases/skinny_*:$cases/depthwise_*:$cases/small_groups_*:$cases/sort_*:$cases/top_k_*:$cases/cumsum_*:$cases/*scatter*"
  kernels+=:KernelsTest.EveryPlanHolds*:KernelsTest.ABatchNormLarger*
  for tool in memcheck racecheck initcheck; do
    [[ $tool == memcheck ]] && graphs=':*RandomGraphTest*/?' || graphs=
    # cuDNN's attention has hazards of its own.
    [[ $tool == racecheck ]] && spared=(--kernel-name-exclude kns=sdpa) || spared=()
    prepare "$reports/$tool"
    shards "$reports/$tool" "$kernels$graphs" compute-sanitizer --tool $tool "${spared[@]}" --error-exitcode 1 |
      pool "$reports/${tool}_logs" || status=1
    python3 tools/count_tests.py "$reports/$tool"
  done
  return $status
}

# The programs in bin/ get the cuDNN that PyTorch loads.
benchmark() {
  local folder
  folder=$(pip_library cudnn) && export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  python3 -m "benchmarks.$1" "${@:2}"
}

benchmarks() {
  benchmark compare --json "$reports/benchmarks.json" "$@"
}

case ${1:-} in
  tests | layers | sanitize | benchmarks) "$@" ;;
  compile_time | tuning_effort | first_result | new_shapes | launch_cost | python_launch | jax_attention | jax_programs | strict_numerics | host | host_sweep)
    benchmark "costs.$1" "${@:2}"
    ;;
  '') tests && layers && benchmarks ;;
  *) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
esac
