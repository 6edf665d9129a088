# `mkdocs build --strict` writes site/, which opens from the disk and loads nothing from the network.
site_name: lfr
site_description: Attacks, defenses and experiments for the robustness of graph neural networks
use_directory_urls: false
hooks: [scripts/site_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, conf, lfr]

theme:
  name: material
  font: false  # the theme's fonts would be downloaded
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Pages that the hooks make of the files which the manual links to.
not_in_nav: |
  /conf/
  /examples/
  /lfr/
  /outputs/

nav:
  - Overview: index.md
  - Guides:
      - tutorial.md
      - reproduce.md
      - evaluate.md
      - benchmarks.md
      - robustness.md
      - threats.md
      - tuning.md
      - extending.md
      - api.md
      - deploy.md
      - data.md
      - problems.md
      - large.md
      - cluster.md
  - findings.md
  - Reference:
      - methods.md
      - attacks.md
      - defenses.md
      - keys.md
      - python.md
      - hooks.md
      - formats.md
      - results.md
      - store.md
      - speed.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
