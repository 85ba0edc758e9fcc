name: sednn-pytorch
channels:
  - conda-forge
  - nodefaults
# Runs the Python tests. PyTorch and the published models give expected values.
dependencies:
  - python=3.12
  - pytorch=2.13.0=cpu*
  - timm=1.0.27
  - transformers=5.17.0
  - safetensors=0.8.0
  - pytest=9.1.1
