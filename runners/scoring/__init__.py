"""Judge episodes, as they end or later."""
