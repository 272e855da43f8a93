"""How a model spells messages, thinking and calls as text."""

START, ACT, OBSERVE = "<bos>", "<act>", "<obs>"
"""The compact dialect parts a transcript with these tokens, and the tiny policy is trained on them."""
