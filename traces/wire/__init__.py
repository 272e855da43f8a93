"""One codec for each wire format, between its JSON and the messages of `schema/messages.py`."""
