"""The two commands. They parse, call and print, and import what they call only when it is called."""
