"""Replay and blame."""
