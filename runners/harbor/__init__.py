"""What `harbor run` imports, as in `--agent whyloop.runners.harbor:Agent`."""

from ..suites.harbor import require_harbor

require_harbor("The Harbor agent")

from ..suites.harbor.bubblewrap import Bubblewrap  # noqa: E402
from .agent import Agent  # noqa: E402

__all__ = ["Agent", "Bubblewrap"]
