"""Chat messages with tools. A reply with no call is the answer."""

from .chat import ToolCalling

dialect = ToolCalling
