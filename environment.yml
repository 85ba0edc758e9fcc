name: sednn
channels:
  - conda-forge
  - nodefaults
dependencies:
  # This build of Bazel links against, and so fixes, libabseil and libprotobuf.
  - bazel=7.7.1
  - openjdk=25.0.2
  - libabseil=20260107.1
  - libprotobuf=6.33.5
  - libprotobuf-static=6.33.5
  - eigen=5.0.1
  - gtest=1.17.0
  - gmock=1.17.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - xxhash=0.8.3
  - python=3.12
  - nanobind=2.12.0
  - dlpack=1.3
  # They make the wheel.
  - auditwheel=6.6.0
  - pyproject-metadata=0.12.1
  - wheel=0.48.0
  # GCC 12 output runs on the libstdc++ of Debian 12 and Ubuntu 22.04 or later.
  - gxx_linux-64=12.4.0
  - sysroot_linux-64=2.28
  - lld=21.1.8
  - patchelf=0.19.2
  # Lint. clang-22 holds the builtin headers that clang-tidy needs.
  - buildifier=8.5.1
  - clang-22=22.1.5
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - ruff=0.16.9
