site_name: dask_twelm
site_description: Twin extreme learning machines, out of core on Dask
site_dir: build/site

nav:
  - Start:
      - index.md
      - tutorial.md
      - which-estimator.md
  - Guides:
      - guides/big-table.md
      - guides/few-labels.md
      - guides/cluster.md
      - guides/serving.md
  - Topics:
      - Input:
          - tables.md
          - data.md
      - Models:
          - accuracy.md
          - learned-layer.md
          - local-models.md
          - regression.md
          - semi-supervised.md
          - family.md
      - After the fit:
          - evaluation.md
          - labelling.md
          - models.md
          - updating.md
          - serving.md
      - Running:
          - clusters.md
          - cli.md
  - Reference:
      - api.md
      - reference/classifiers.md
      - reference/regressors.md
      - reference/baselines.md
      - reference/functions.md
      - reference/plots.md
      - glossary.md
  - Background:
      - method.md
      - benchmarks.md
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
            filters: ["!^_", "!_$"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
