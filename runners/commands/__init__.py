"""Run a command of the user's, as an agent or as a scorer."""
