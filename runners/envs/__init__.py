"""The Environment protocol, and the environments that hold a user's own tasks."""
