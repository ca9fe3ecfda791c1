format: jb-book
root: book/index
parts:
  - caption: What CCS optimises
    chapters:
      - file: notebooks/contrast_pairs
      - file: notebooks/hyperplane
      - file: notebooks/miscalibration
      - file: notebooks/md_loss
      - file: notebooks/comparison
      - file: notebooks/mechanism
      - file: notebooks/answer_word
  - caption: Gaussian Process Probes
    chapters:
      - file: notebooks/beta_gp
      - file: notebooks/representations
      - file: notebooks/uncertainty
  - caption: Truth in a language model
    chapters:
      - file: notebooks/negation
      - file: notebooks/intervention
      - file: notebooks/knowing
  - caption: Appendices
    chapters:
      - file: notebooks/tables
      - file: notebooks/templates
      - file: notebooks/differences
      - file: notebooks/no_labels
      - file: notebooks/transfer
      - file: notebooks/agreement
      - file: notebooks/distractors
      - file: notebooks/confirmation
      - file: notebooks/learning_the_prior
      - file: notebooks/two_papers
  - caption: Your own run
    chapters:
      - file: book/manual/tutorial
      - file: notebooks/pictures
      - file: notebooks/result
      - file: notebooks/layers
      - file: notebooks/checks
  - caption: Manual
    chapters:
      - file: book/manual/building
      - file: book/manual/data
      - file: book/manual/models
      - file: book/manual/probes
      - file: book/manual/chats
      - file: book/manual/truth-probe
      - file: book/manual/own-method
      - file: book/manual/cells
      - file: book/manual/steering
      - file: book/manual/commands
      - file: book/manual/library
      - file: book/manual/formats
      - file: book/manual/recordings
      - file: book/manual/verdicts
      - file: book/manual/reproducing
      - file: book/manual/speed
      - file: book/manual/troubleshooting
      - file: book/manual/contributing
  - caption: About this run
    chapters:
      - file: book/glossary
      - file: book/status
      - file: book/references
