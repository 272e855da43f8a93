"""Play a plan's episodes and store them: in a run, a replay or a conversation."""
