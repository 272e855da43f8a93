"""Bring other tools' files into a store: find them, label their episodes, and add those that are new."""
