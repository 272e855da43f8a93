"""What to play: a study, its arms and their identity, its tasks, and its plan."""
