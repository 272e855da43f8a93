"""What the report, the viewer and notebooks share: figures, charts and templates."""
