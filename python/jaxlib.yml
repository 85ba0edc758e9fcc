name: sednn-jaxlib
channels:
  - conda-forge
  - nodefaults
# The headers of XLA's foreign function interface, for native/xla_ffi.cc.
dependencies:
  - python=3.12
  - pip
  - pip:
      - jaxlib==0.11.2
