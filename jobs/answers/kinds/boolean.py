"""Yes and no."""

import re

from ..markup import bare
from ..prose import Parsed, Void, without_filler

# "No" also begins "no one" and "no doubt", which answer nothing.
_ALONE = (
    r"(?=\s*(?:$|[^\w\s-]|- )"
    r"| (?:it|they|s?he|we|you|I|there|th\w+|an?|because|since|as|or|and|for|in)\b)"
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
_WORD = re.compile(
    r"(?:^|\b(?:so|thus|therefore|hence|actually|say)\b[,:]? |[,:] )(?=(?:yes|no)\b)", re.I
)
_CLAIM = re.compile(
    r"(?:\b(?:is|are|was|be|it's)|(?P<negated>n't)) (?:\w+ly |indeed |therefore )?(?P<not>not )?"
    r"(?P<claim>true|false|untrue|yes|no|(?:in)?correct)(?:\W*$| that | because |, (?:as|since))",
    re.I,
)
_SUPPOSED = re.compile(r"\b(?:if|whether|while|although)\b[^,]*$", re.I)


def read_boolean(content: str, exact: bool = False) -> Parsed:
    """Return the yes or no that `content` leads with. If `exact`, "T" or "0" is enough."""
    text = without_filler(bare(content))
    text = re.sub(r"^a (?:\w+ )?(?=(?:yes|no)\W*$)", "", text)  # "a clear no"
    found = _VERDICT.match(text)
    if found is None and text.casefold().rstrip(".!") in ("not", "not at all"):  # "probably not"
        return "no"
    if found is None:
        return _SHORT.get(text.casefold().rstrip(".")) if exact else None
    joint = _JOINT.match(text, found.end())
    other = _VERDICT.match(text, joint.end()) if joint else None
    if text[(other or found).end() :].startswith("?"):
        return None
    return Void.HEDGED if other and _verdict(other) != _verdict(found) else _verdict(found)


def whole_boolean(content: str) -> str | None:
    """Return the yes or no, if `content` is nothing else."""
    found = _VERDICT.fullmatch(bare(content).rstrip(".!)\"'”"))
    return _verdict(found) if found and found[0].isascii() else None


def concluding_boolean(sentence: str, claims: bool = True) -> Parsed:
    """Return the yes or no in "So, yes" and, with `claims`, in "The statement is false"."""
    text = bare(sentence)
    for word in reversed(list(_WORD.finditer(text))[-3:]):
        if value := read_boolean(text[word.end() :]):
            return value
    found = _CLAIM.search(text) if claims else None
    if found is None or _SUPPOSED.search(text[: found.start()][-200:]):
        return None
    holds = read_boolean(found["claim"], exact=True) == "yes"
    return "yes" if holds != bool(found["negated"] or found["not"]) else "no"


def _verdict(found: re.Match[str]) -> str:
    return "yes" if bool(found["yes"]) != bool(found["negated"]) else "no"
