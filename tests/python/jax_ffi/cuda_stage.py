"""Compiles JAX programs for an H200 that is not there, and runs their modules on the CPU.

On the CPU, XLA calls the hook after fusion, so only CUDA's modules are fit to test with.
"""

import collections
import functools
import re

import jax
import jax.extend.backend
import numpy as np
from jax.experimental import topologies
from jaxlib import _hlo, _jax

import sednn
from sednn.jax import xla_pass

H200 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H200"
dnn_version_info { major: 9 minor: 19 }
gpu_device_info {
  name: "NVIDIA H200"
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 151397597184 memory_bandwidth: 4800000000000
  driver_version: "13.0.0" runtime_version: "13.0.0"
  compile_time_toolkit_version: "13.0.0" dnn_version: "9.19.0"
}
"""


@functools.cache
def gpus(count=1):
    jax.devices()  # Loads the plugin.
    return topologies.get_topology_desc(
        "h200", "cuda", target_config=H200, topology=f"1x1x{count}"
    ).devices


def on_gpu(arguments):
    """Their shapes, on one of those GPUs."""
    sharding = jax.sharding.SingleDeviceSharding(gpus()[0])
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )


def module_of(function, *arguments, **jit_options):
    jitted = jax.jit(function, keep_unused=True, **jit_options)
    return xla_pass.module_of(jitted.lower(*on_gpu(arguments)))


def run_pass(module, device="cpu", take_all=True):
    return xla_pass.Settings({"device": device}, take_all).run(module)


def text_of(module):
    return _hlo.HloModule.from_serialized_hlo_module_proto(module).to_string()


def opcodes(module):
    text = module if isinstance(module, str) else text_of(module)
    return collections.Counter(re.findall(r" = .*?[\]})] ([a-z-]+)\(", text))


def compiled_ops(result, device="cpu"):
    """Those of the executables, in which attention and norms are recognized."""
    return collections.Counter(
        op
        for graph in result.graphs
        for piece in sednn.compile(graph, device).pieces
        for op in piece.ops
    )


def run_on_cpu(module, *arguments, devices=1):
    """The first device's results. A partitioned module's arguments must be placed."""
    backend = jax.extend.backend.get_backend("cpu")
    # As replicas, since XLA would partition it again.
    executable = backend.compile_and_load(
        _jax.mlir.hlo_to_stablehlo(module),
        backend.devices()[:devices],
        jax.extend.backend.get_compile_options(devices, 1, np.arange(devices)[:, None]),
    )
    operands = jax.tree.leaves(arguments)
    if devices == 1:
        operands = jax.device_put(operands, backend.devices()[0])
    results = executable.execute_sharded(
        operands
    ).disassemble_into_single_device_arrays()
    return [np.asarray(shards[0]) for shards in results]


def xla_on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.leaves(jax.jit(function)(*arguments))
