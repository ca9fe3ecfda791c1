# An alternative to `make setup`: micromamba create -f environment.yml, in the repository's root.
# The packages come from pip, at the versions that the committed notebooks were made with.
name: probebook
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:
      - -c constraints.txt
      - -e .[test]
