"""What the driver knows of `checkpoints/`: each sample's chain, and the files that are unused."""

from collections import Counter, defaultdict

from ...jobs.runs.plan import Plan
from ...jobs.sample import SampleKey
from ...jobs.store.contents.checkpoints import FOLDER, Segment, read_chains


class CheckpointIndex:
    def __init__(self, plan: Plan) -> None:
        self._chains: dict[int, dict[int, list[Segment]]] = defaultdict(dict)
        self._uses: Counter[str] = Counter()
        self._maybe_unused = set(plan.folder.files(FOLDER))
        for key, chain in read_chains(plan.folder).items():
            if plan.may_need(key):
                for segment in chain:
                    self.extend(key, segment)

    def chain(self, key: SampleKey) -> list[Segment]:
        return self._chains.get(key[0], {}).get(key[1], [])

    def tokens(self, key: SampleKey) -> int:
        return chain[-1].generated if (chain := self.chain(key)) else 0

    def lengths(self) -> list[int]:
        chains = (chain for by_index in self._chains.values() for chain in by_index.values())
        return [chain[-1].generated for chain in chains]

    def note_file(self, name: str) -> None:
        self._maybe_unused.add(name)

    def extend(self, key: SampleKey, segment: Segment) -> None:
        chain = self._chains[key[0]].setdefault(key[1], [])
        while chain and chain[-1].file != segment.after:  # its worker could not read these
            self._release(chain.pop())
        chain.append(segment)
        self._uses[segment.file] += 1

    def forget(self, key: SampleKey) -> int:
        """Drop a sample's checkpoint, and return how many tokens it had."""
        if tokens := self.tokens(key):
            for segment in self._chains[key[0]].pop(key[1]):
                self._release(segment)
            if not self._chains[key[0]]:
                del self._chains[key[0]]
        return tokens

    def forget_question(self, row: int) -> int:
        return sum(self.forget((row, index)) for index in list(self._chains.get(row, ())))

    def take_unused(self) -> list[str]:
        unused = [name for name in self._maybe_unused if not self._uses[name]]
        for name in unused:
            del self._uses[name]
        self._maybe_unused.clear()
        return unused

    def _release(self, segment: Segment) -> None:
        self._uses[segment.file] -= 1
        self._maybe_unused.add(segment.file)


def delete_unused(plan: Plan) -> None:
    for name in CheckpointIndex(plan).take_unused():
        plan.folder.delete(name)
