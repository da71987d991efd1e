"""The tags by which each job key declares what it affects, and whether it may hold a secret.

A key's type is wrapped in its tag, as in `n: Extent[int]`. A tag on a section covers its keys.
`changes.py` reads the tags, and nothing else decides which keys matter.
"""

from enum import Enum, auto
from typing import Annotated, TypeVar

T = TypeVar("T")


class Effect(Enum):
    QUESTIONS = auto()
    """The questions and their prompts. A resume compares those themselves, and not the key."""
    SAMPLES = auto()
    """What a sample says, or what is stored of it."""
    DRAWING = auto()
    """Where or how fast an engine draws. A resume may change it, but two runs that differ in it
    do not stand in for each other."""
    EXTENT = auto()
    """How many of the questions and samples are used."""
    READING = auto()
    """Which answer is read from a sample."""
    SCORES = auto()
    """The samples' grades and scores."""
    VOTE = auto()
    """How a question's answers become one."""
    NOTHING = auto()
    """No result."""


MAY_HOLD_SECRET = "may hold a secret"

Questions = Annotated[T, Effect.QUESTIONS]
Samples = Annotated[T, Effect.SAMPLES]
Drawing = Annotated[T, Effect.DRAWING]
Extent = Annotated[T, Effect.EXTENT]
Reading = Annotated[T, Effect.READING]
Scores = Annotated[T, Effect.SCORES]
Voting = Annotated[T, Effect.VOTE]
NoEffect = Annotated[T, Effect.NOTHING]
Secret = Annotated[T, MAY_HOLD_SECRET]
