site_name: dask_twelm
site_description: Twin extreme learning machines, out of core on Dask
site_dir: build/site

nav:
  - Start:
      - index.md
      - tutorial.md
  - Manual:
      - Input:
          - tables.md
          - arrays.md
          - cubes.md
      - Fitting:
          - fitting.md
          - classification.md
          - regression.md
          - few-labels.md
          - tuning.md
          - updating.md
      - Using a model:
          - evaluation.md
          - serving.md
          - privacy.md
      - Running jobs:
          - cli.md
          - clusters.md
  - Reference:
      - reference/estimators.md
      - reference/functions.md
      - reference/plots.md
      - reference/baselines.md
      - formats.md
      - glossary.md
  - Background:
      - benchmarks.md
      - method.md
      - baselines.md
      - reproduction.md
      - architecture.md

# `make docs` turns every warning into an error.
validation:
  omitted_files: info
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that git hosts make, so that a link to a heading works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Only these methods are listed, or each parameter would appear again as an attribute.
            filters: ["^(fit|partial_fit|predict.*|decision_function|score|save|load|from_estimator|plot)$"]
            # The estimators' `__init__` is written at import, so their source does not show it.
            force_inspection: true
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
