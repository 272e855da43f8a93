"""ALFWorld (Shridhar et al. 2021): household tasks in a text game."""

from .household import environment

__all__ = ["environment"]
