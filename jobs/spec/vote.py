"""How a question's answers become one."""

from manyvote.jobs.spec.section import Section


class VoteSpec(Section):
    """The vote. Changing it draws nothing."""

    method: str = "majority"
    """How samples are weighed."""
