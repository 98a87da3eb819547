# `make docs` builds the manual into artifacts/site.
site_name: Polyrec
site_description: Candidate retrieval with several weighted interests per user
site_dir: artifacts/site
# So that the site can be read from its folder, with no server.
use_directory_urls: false
exclude_docs: "*.py"

# Any warning fails the build, and these make a broken link or a page outside the navigation one.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

hooks:
  - docs/site_hooks.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [client, retrieval, training]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_signature_annotations: true
            line_length: 90
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false

nav:
  - Start here: index.md
  - Tutorial: tutorial.md
  - Training:
      - data.md
      - fitting.md
      - evaluation.md
  - Recommending:
      - queries.md
      - rows.md
      - python.md
      - shops.md
      - news.md
      - users.md
      - ranker.md
  - Serving:
      - http.md
      - service.md
      - serving.md
      - store.md
      - nightly.md
      - operating.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - formats.md
      - glossary.md
      - CHANGELOG.md
  - Background:
      - models.md
      - benchmarks.md
      - paper.md
      - architecture.md
      - CONTRIBUTING.md
