"""Think once, then answer, with no tools."""

from .base import Segment, Single

COT = Segment("cot", tools=False)

strategy = Single(COT)
