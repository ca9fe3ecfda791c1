title: probebook
author: the probebook authors
copyright: "2026"
only_build_toc_files: false

# papermill has executed the notebooks by the time that Sphinx reads them.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]

sphinx:
  config:
    # In place of Jupyter Book's own list, whose Thebe script throws an error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
      - probebook.book.extension
    html_theme_options: {navbar_persistent: []}
    html_context: {default_mode: auto}
    include_patterns: ["index.md", "book/**", "notebooks/*.ipynb"]
    nitpicky: true
    bibtex_reference_style: round
    autodoc_typehints: none
    default_role: code
    napoleon_use_ivar: true
    strip_signature_backslash: true  # Or direction_ would lose its underscore.
    myst_heading_anchors: 3
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_show_search_summary: false  # search.js quotes the pages.
