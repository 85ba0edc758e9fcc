name: sednn-install
channels:
  - conda-forge
  - nodefaults
# Builds clients of the installed library.
dependencies:
  - cmake=4.1.2
  - make=4.4.1
  - pkg-config=0.29.2
