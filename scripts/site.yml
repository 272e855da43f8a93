# Zensical's settings, to which build_site.py adds the navigation. Nothing may be loaded from another host.
site_name: whyloop
site_description: Was it the model or the loop?

theme:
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
  invalid_links: true
  invalid_link_anchors: true
extra_css: [site.css]
