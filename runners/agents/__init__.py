"""What plays an episode: our own loop, or the user's function."""
