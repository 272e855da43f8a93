"""How a model spells messages, thinking and calls as text."""
