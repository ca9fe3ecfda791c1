# An alternative to `make setup`: micromamba create -f environment.yml, in the repository's root.
# Its versions are those that the committed notebooks were made with.
name: probebook
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pytorch-cpu=2.13.0
  - pip:
      - -c constraints.txt
      - -e .[test]
