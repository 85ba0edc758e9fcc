name: sednn-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  # libFuzzer and ASan, for the Clang of the main environment.
  - compiler-rt22_linux-64=22.1.5
