format: jb-book
root: book/index
# A chapter's number, or an appendix's letter, begins those of its figures, tables and equations.
parts:
  - caption: What CCS optimises
    numbered: 1
    chapters:
      - file: notebooks/contrast_pairs
      - file: notebooks/hyperplane
      - file: notebooks/miscalibration
      - file: notebooks/md_loss
      - file: notebooks/comparison
      - file: notebooks/mechanism
      - file: notebooks/answer_word
  - caption: Gaussian Process Probes
    numbered: 1
    chapters:
      - file: notebooks/beta_gp
      - file: notebooks/representations
      - file: notebooks/uncertainty
      - file: notebooks/disagreement
  - caption: Truth in a language model
    numbered: 1
    chapters:
      - file: notebooks/negation
      - file: notebooks/intervention
      - file: notebooks/knowing
  - caption: Your own run
    numbered: 1
    chapters:
      - file: book/manual/tutorial
      - file: notebooks/pictures
      - file: notebooks/result
      - file: notebooks/layers
      - file: notebooks/checks
  - caption: Appendices and the manual
    chapters:
      - file: book/appendices
        options: {numbered: 1, style: alphaupper}
        sections:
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
          - file: notebooks/sureness_and_lies
      - file: book/manual/index
        sections:
          - file: book/manual/building
          - file: book/manual/data
          - file: book/manual/models
          - file: book/manual/probes
          - file: book/manual/pictures
          - file: book/manual/chats
          - file: book/manual/truth-probe
          - file: book/manual/own-method
          - file: book/manual/cells
          - file: book/manual/steering
          - file: book/manual/troubleshooting
          - file: book/manual/commands
          - file: book/manual/library
          - file: book/manual/formats
          - file: book/manual/reference
          - file: book/manual/recordings
          - file: book/manual/verdicts
          - file: book/manual/reproducing
          - file: book/manual/speed
          - file: book/manual/contributing
      - file: book/glossary
      - file: book/status
      - file: book/references
