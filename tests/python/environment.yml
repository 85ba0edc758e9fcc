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
  - torchvision=0.28.0=cpu*
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - pip
  - pip:
      - accelerate==1.16.0
      - expecttest==0.3.0
      - jax==0.11.2
      - jax-cuda13-pjrt==0.11.2
      - jax-cuda13-plugin==0.11.2
      - jaxlib==0.11.2
      - peft==0.22.0
