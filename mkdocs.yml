site_name: fktke
site_dir: build/manual
use_directory_urls: false # The pages open from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # It would come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            preload_modules: [strategies]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            members_order: source

nav:
  - index.md
  - tutorial.md
  - Guides: [data.md, deployment.md, production.md, research.md]
  - Background: [method.md, privacy.md, trust.md, results.md, limits.md]
  - Reference: [commands.md, settings.md, python.md, formats.md, baselines.md, glossary.md]
