"""What every generation and every tool call crosses, whoever asks for it."""
