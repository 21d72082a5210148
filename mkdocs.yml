site_name: sm_ppi
site_description: Valid inference with machine-predicted variables and random data splits
strict: true # a broken link or anchor fails the build
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/site_pages.py]
exclude_docs: |
  site_pages.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
