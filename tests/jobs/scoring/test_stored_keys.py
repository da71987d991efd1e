from manyvote.jobs.scoring.scorer import Scorer
from manyvote.jobs.scoring.scorers import scorers_of  # noqa: F401


def kinds_below(base):
    for kind in base.__subclasses__():
        yield from kinds_below(kind) if kind.__subclasses__() else [kind.stored_kind]


def test_the_names_in_stored_score_keys_never_change():
    """Another name would have every stored score, a judge's too, paid for again."""
    assert sorted(kinds_below(Scorer)) == [
        "ChoosingJudge", "EmbeddingScorer", "FunctionScorer", "GradingJudge", "OutputScorer",
        "RatingJudge", "RewardScorer", "RougeScorer", "TestScorer",
    ]  # fmt: skip
