"""How much agreement a vote has shown, when a stopping rule ended it early."""

import math

_Z = 1.2815515655446004  # one-sided, 90%


def least_agreement(votes: int, used: int, cap: int) -> float:
    """Return a lower bound on the winner's share of `cap` samples, of which `used` were drawn.

    The undrawn samples are assumed to agree at Wilson's lower bound. If all were drawn, the share
    is exact.
    """
    if not votes or used >= cap:
        return votes / max(used, 1)
    spread = _Z * math.sqrt(votes * (used - votes) / used + _Z**2 / 4)
    rate = (votes + _Z**2 / 2 - spread) / (used + _Z**2)
    return (votes + (cap - used) * rate) / cap
