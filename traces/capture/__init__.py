"""Watch a loop that whyloop does not drive, and turn its calls into steps."""
