# From this folder: conda env create -f environment_win.yml
# The packages are listed once, in pyproject.toml. On Windows, PyPI's PyTorch is the CPU build.
name: rlbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - vc14_runtime  # The C++ libraries that PyTorch and TensorFlow need.
  - pip:
      - --editable .[notebooks,test]
