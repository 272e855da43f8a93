"""Remove from a store, copy from it and redact it."""
