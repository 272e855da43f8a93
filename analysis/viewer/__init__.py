"""A local web viewer of a store. The server writes every page, so each state is an address."""
