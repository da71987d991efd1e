"""The rule of vLLM 0.35's `suffix` speculator, whose own kernels need a GPU to run at any speed.

It continues the longest match in a sample's own text, or a vote among matches in finished samples
if those are longer. The tests hold it to those kernels, under Triton's interpreter. It is a little
better off than they are: its memory never fills, and its keys never collide.
"""

from collections import defaultdict
from collections.abc import Sequence

from benchmarks.drafting.replay import Running
from manyvote.workers.engines.vllm.speculation.arguments import MOST_DRAFTS

DEPTH, KEY_LENGTHS, SLOTS, PROMPT_CONTEXT = 24, (2, 4), 8, 3
_BITS = 32

Place = tuple[int, int]
"""A finished sample's number, and a position in it."""
Match = tuple[int, Place, str]
"""Its length, where it is, and what follows it."""


def as_text(tokens: Sequence[int]) -> str:
    """A character for each token, so that Python's own search finds the matches."""
    return "".join(map(chr, tokens))


class SuffixRule:
    def __init__(self) -> None:
        self._texts: dict[int, str] = {}
        self._finished: list[str] = []
        self._index: dict[str, dict[int, Place]] = defaultdict(dict)

    def begin(self, sample: Running) -> None:
        self._texts[sample.slot] = as_text(sample.recording.prompt)

    def draft(self, samples: Sequence[Running]) -> list[list[int]]:
        return [list(map(ord, self._continue(self._texts[sample.slot]))) for sample in samples]

    def learn(self, samples: Sequence[Running], counts: Sequence[int]) -> None:
        for sample, count in zip(samples, counts, strict=True):
            prompt, tokens, _ = sample.recording
            self._texts[sample.slot] += as_text(tokens[sample.length : sample.length + count])
            if sample.length + count == len(tokens):
                self._remember(as_text(prompt[-PROMPT_CONTEXT:] + tokens))

    def _remember(self, text: str) -> None:
        number = len(self._finished)
        self._finished.append(text)
        for length in KEY_LENGTHS:
            for at in range(length, len(text)):
                self._index[text[at - length : at]][number % SLOTS] = number, at

    def _continue(self, text: str) -> str:
        own_length, own = _own_match(text)
        places = {p for n in KEY_LENGTHS for p in self._index.get(text[-n:], {}).values()}
        tail = _as_number(text[-DEPTH:])
        matches = [self._match(tail, place) for place in places]
        if max((length for length, _, _ in matches), default=0) <= own_length:
            return own
        _, length, voted = max(_vote(matches, least) for least in {n for n, _, _ in matches})
        return voted if length > own_length else own

    def _match(self, tail: int, place: Place) -> Match:
        text, at = self._finished[place[0]], place[1]
        differing = tail ^ _as_number(text[max(at - DEPTH, 0) : at])
        length = ((differing & -differing).bit_length() - 1) // _BITS if differing else DEPTH
        return min(length, at), place, text[at : at + MOST_DRAFTS]


def _as_number(text: str) -> int:
    return int.from_bytes(text.encode("utf-32-be", "surrogatepass"))


def _own_match(text: str) -> tuple[int, str]:
    """Return the length of the longest end of the text that came before, and what last followed."""
    length, follows, stop = 0, "", len(text) - 1
    while length < DEPTH and (start := text.rfind(text[-length - 1 :], 0, stop)) >= 0:
        length += 1
        stop = start + length
        follows = text[stop : stop + MOST_DRAFTS]
    return length, follows


def _vote(matches: list[Match], least: int) -> tuple[float, int, str]:
    """Let the matches of at least that length vote, token by token. Ties go to the newest."""
    voters = [(place, follows) for length, place, follows in matches if length >= least]
    voters.sort(reverse=True)
    alive, chain, votes = [follows for _, follows in voters], "", 0
    for depth in range(MOST_DRAFTS):
        if not (ballots := [follows[depth] for follows in alive if len(follows) > depth]):
            break
        chain += max(ballots, key=ballots.count)
        alive = [follows for follows in alive if follows.startswith(chain)]
        votes += len(alive)
    return votes / len(voters), least, chain
