"""Yes and no."""

import re

from manyvote.jobs.answers.markup import bare
from manyvote.jobs.answers.prose import Reading, Void, without_filler

# "No" also begins "no one" and "no doubt", which answer nothing.
_ALONE = (
    r"(?=\s*(?:$|[^\w\s-]|- )| (?:it|they|s?he|we|you|I|there|th\w+|an?|because|since|as|or|and)\b)"
)
_VERDICT = re.compile(
    rf"[(\[\"'“‘「 ]*(?P<negated>(?:not|never) )?(?:(?P<yes>(?:yes|yeah|yep)\b|true{_ALONE}"
    r"|(?:예|네|참|맞습니다|그렇습니다|はい|正しい|是的|是|对|正确|真)(?=$|\W|입니다|です))"
    rf"|(?:no|nope|false|untrue){_ALONE}"
    r"|(?:아니오|아니요|아닙니다|거짓|いいえ|誤り|不是|不对|否|错误|错|假|偽)(?=$|\W|입니다|です))",
    re.I,
)
_JOINT = re.compile(r"\W{0,3}(?:(?:or|and|maybe|perhaps|possibly|also)\W+){1,3}|\W?\s?/", re.I)
_SHORT = {"y": "yes", "t": "yes", "1": "yes", "1.0": "yes", "correct": "yes"} | dict.fromkeys(
    ["n", "f", "0", "0.0", "incorrect"], "no"
)
_CLOSING = re.compile(
    r"(?:^|\b(?:so|thus|therefore|hence|actually|say)\b[,:]? |[,:] )(?P<word>(?:yes|no)\b.*)"
    r"|(?:\b(?:is|are|was|be|it's)|(?P<negated>n't)) (?:\w+ly |indeed |therefore )?"
    r"(?P<claim>(?:not )?(?:true|false|untrue|yes|no))(?:\W*$| that | because |, (?:as|since))",
    re.I,
)


def read_boolean(content: str, exact: bool = False) -> Reading:
    """The verdict that `content` leads with. An `exact` one may be as short as "T" or "0"."""
    text = without_filler(bare(content)).removeprefix("a resounding ")
    found = _VERDICT.match(text)
    if found is None and text == "not":  # "probably not"
        return "no"
    if found is None:
        return _SHORT.get(text.casefold().rstrip(".")) if exact else None
    joint = _JOINT.match(text, found.end())
    other = _VERDICT.match(text, joint.end()) if joint else None
    return Void.HEDGED if other and _verdict(other) != _verdict(found) else _verdict(found)


def whole_boolean(content: str) -> str | None:
    """The verdict, if `content` is nothing else."""
    found = _VERDICT.fullmatch(bare(content).rstrip(".!)\"'”"))
    return _verdict(found) if found and found[0].isascii() else None


def concluding_boolean(sentence: str, claims: bool = True) -> Reading:
    """The verdict in "So, yes" and, with `claims`, in "The statement is false"."""
    found = _CLOSING.search(bare(sentence))
    if found is None or re.search(
        r"(?i)\b(?:if|whether|while|although)\b[^,]*$", found.string[: found.start()]
    ):
        return None
    if not (claims or found["word"]):
        return None
    return read_boolean(found["word"] or "not " * bool(found["negated"]) + found["claim"])


def _verdict(found: re.Match[str]) -> str:
    return "yes" if bool(found["yes"]) != bool(found["negated"]) else "no"
