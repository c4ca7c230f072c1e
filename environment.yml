# conda env create --file environment.yml && conda activate iodpipe
name: iodpipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[dev]
