load("//tools/bazel:layers.bzl", "layers_above")
load("//tools/bazel:merged.bzl", "cc_library")

INSTRUCTION_SETS = {
    "avx2": [
        "-mavx2",
        "-mfma",
    ],
    "avx512": [
        "-mavx512f",
        "-mavx512dq",
        "-mfma",
    ],
    "sse2": [],
}

config_setting(
    name = "fastbuild",
    values = {"compilation_mode": "fastbuild"},
)

# Renaming Eigen keeps the linker from mixing the copies.
[
    cc_library(
        name = "gemm_" + name,
        srcs = [
            "gemm.h",
            "gemm_eigen.cc",
        ],
        copts = flags + select({
            # With UBSan, or with its unrolled kernels, Eigen takes minutes.
            ":fastbuild": [
                "-fno-sanitize=undefined",
                "-DEIGEN_USE_AVX512_GEMM_KERNELS=0",
            ],
            "//conditions:default": [],
        }),
        local_defines = [
            "Eigen=Eigen_" + name,
            "SEDNN_INSTRUCTION_SET=" + name,
        ],
        deps = ["@eigen"],
    )
    for name, flags in INSTRUCTION_SETS.items()
]

cc_library(
    name = "host",
    srcs = glob(
        ["*.cc"],
        exclude = ["gemm_eigen.cc"],
    ),
    hdrs = glob(["*.h"]),
    # For the loops over channels, also those that choose.
    copts = [
        "-ftree-vectorize",
        "-fno-trapping-math",
    ],
    visibility = layers_above(),
    deps = ["//dnn/compiler"] + [":gemm_" + name for name in INSTRUCTION_SETS],
)
