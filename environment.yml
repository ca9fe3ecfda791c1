# An alternative to `make setup`: micromamba create -f environment.yml, in the repository's root.
name: probebook
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pytorch-cpu>=2.6
  - jupyter-book>=1.0.4,<2
  - jupytext
  - papermill
  - nbval
  - matplotlib-base
  - plotly>=6
  - seaborn-base
  - scikit-learn
  - pip:
      - -e .
