"""SQL, one topic a file: every view and macro that yields a figure."""
