"""Read the tables that users bring: of outcomes, of labels and of tasks."""
