# From this folder: conda env create -f environment_mac.yml
# The packages are listed once, in pyproject.toml. They need a Mac with Apple silicon.
name: rlbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .[notebooks,test]
