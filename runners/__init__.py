"""Play studies."""
