name: sednn-peers
channels:
  - conda-forge
  - nodefaults
# cudnn-frontend's headers, for launch_cost.cc.
dependencies:
  - python=3.12
  - pip
  - pip:
      - nvidia-cudnn-frontend==1.23.0
