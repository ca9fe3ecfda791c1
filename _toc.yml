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
      - file: notebooks/tables
      - file: notebooks/templates
      - file: notebooks/mechanism
      - file: notebooks/answer_word
      - file: notebooks/differences
  - caption: Gaussian Process Probes
    chapters:
      - file: notebooks/beta_gp
      - file: notebooks/representations
      - file: notebooks/uncertainty
      - file: notebooks/learning_the_prior
      - file: notebooks/two_papers
  - caption: Open questions, our answers
    chapters:
      - file: notebooks/no_labels
      - file: notebooks/transfer
      - file: notebooks/agreement
      - file: notebooks/distractors
      - file: notebooks/confirmation
  - caption: Negation and cause
    chapters:
      - file: notebooks/negation
      - file: notebooks/intervention
  - caption: Before you trust a probe
    chapters:
      - file: notebooks/result
      - file: notebooks/layers
      - file: notebooks/checks
  - caption: Manual
    chapters:
      - file: book/manual/tutorial
      - file: book/manual/building
      - file: book/manual/data
      - file: book/manual/models
      - file: book/manual/probes
      - file: book/manual/chats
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
