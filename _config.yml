title: probebook
author: the probebook authors
copyright: "2026"
only_build_toc_files: false

# papermill has executed the notebooks by the time that Sphinx reads them.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [attrs_block, colon_fence, deflist, dollarmath]

sphinx:
  local_extensions:
    probebook_site: book/_ext
  config:
    # In place of Jupyter Book's own list, whose Thebe script throws an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx.ext.viewcode
      - sphinx_book_theme
      - sphinx_codeautolink
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
      - probebook_site
    html_theme_options: {navbar_persistent: []}
    html_context: {default_mode: auto}
    include_patterns: ["index.md", "book/**", "notebooks/*.ipynb"]
    nitpicky: true
    numfig: true
    bibtex_reference_style: round
    autodoc_typehints: none
    default_role: code
    napoleon_use_ivar: true
    napoleon_attr_annotations: false  # NumPy's types have no page here to link to.
    strip_signature_backslash: true  # Or direction_ would lose its underscore.
    myst_heading_anchors: 3
    html_static_path: [book/_static]
    html_css_files: [theme.css, book.css]
    html_js_files: [book.js]
    # A name in a cell may have been imported in an earlier one.
    codeautolink_concat_default: true
    codeautolink_global_preface: import probebook as pb
    codeautolink_custom_blocks: {python: probebook_site.hide_transformers}
    # A search for one of these words gives its page first.
    probebook_search_words:
      notebooks/contrast_pairs: [contrast pair, Contrast-Consistent Search, normalisation]
      notebooks/hyperplane: [Figure 1]
      notebooks/miscalibration: [calibration, calibrated, reliability diagram, Figure 2]
      notebooks/md_loss: [eigenvector, eigenvalue, midpoint, displacement]
      notebooks/comparison: [MD-CCS, MD-Acc]
      notebooks/beta_gp: [Gaussian process, posterior, alea, episteme]
      notebooks/negation: [negation, mass-mean, polar direction]
      notebooks/intervention: [ablate, class gap]
      notebooks/knowing: [coverage]
      notebooks/uncertainty: [out of distribution]
    # Any other warning fails the build.
    suppress_warnings:
      - myst.domains  # Jupyter Book's own default.
      - codeautolink  # Code that cannot be linked is shown without links.
      - config.cache  # Sphinx cannot pickle the function above, and every build starts afresh.
