"""Published benchmarks. A module here with an `environment` attribute is known by its name."""
