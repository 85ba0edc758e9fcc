name: sednn-oldest-python
channels:
  - conda-forge
  - nodefaults
# The one supported Python that cannot load the extension of the stable ABI.
dependencies:
  - python=3.11
