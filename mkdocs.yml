# `make site` builds this. Nothing in the site may be loaded from another host.
site_name: whyloop
site_description: Was it the model or the loop?
site_dir: build/site
hooks: [scripts/site_hooks.py]
plugins: [search]

theme:
  name: material
  font: false # The theme's fonts would come from Google.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The navigation is read from docs/index.md.
