"""Strategies. A module here with a `strategy` attribute is known by its name."""
