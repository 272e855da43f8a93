"""Play studies and write their traces. The public names are in __init__.pyi."""

import lazy_loader

# Importing the loop, or a type for an environment, must not bring the store and its libraries.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
