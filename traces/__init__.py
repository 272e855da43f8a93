"""The store of trajectories, and the ways into and out of it. The public names are in __init__.pyi."""

import lazy_loader

# The loop needs no DuckDB, and pydantic and pyarrow take longer to import than most queries take to run.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
