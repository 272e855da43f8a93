"""Dialects. A module here with a `dialect` attribute is known by its name."""
