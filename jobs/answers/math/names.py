"""An equation whose left side only names a quantity is read as its right side."""

import re

from ..markup import bare

_GROUP = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\|[^|]*\|")
_SYMBOL = r"(?:\\(?!frac|sqrt|sin|cos|tan|cot|sec|csc|ln|log|exp|arc|pi)[A-Za-z]+|[^\W\d_])"
_SCRIPTS = r"(?:[_^](?:\{[^{}]*\}|[^{\d])|_\d|')*"
_APPLIED = re.compile(rf"([A-Z]{{2,3}}|{_SYMBOL}){_SCRIPTS}[(\[]([^()\[\]]+)[)\]]")
_RATIO = re.compile(r"\\frac\{(.+)\}\{(.+)\}|(.+[)\]])/(.+)")
_QUANTITY = re.compile(rf"[A-Z]|{_SYMBOL}(?=.*_){_SCRIPTS}")
_CUSTOMARY = re.compile(
    rf"(?:\\Delta|Δ){_SYMBOL}{_SCRIPTS}|\|[A-Zz]{{1,2}}\||(?:\\sigma|σ)\^\{{?2\}}?"
)
# A sum, a product, a coefficient or a sentence.
_NO_NAME = re.compile(r"[-+<>,;]|(?<!\^)[*×]|(?<![_^])\d|(?<![\\\w])\w+ \w{2}|^\w{2,} \w")
_SEVERAL = re.compile(r"[,;<>]|\b(?:and|or)\b")
_OPERATOR = re.compile(r"\w[-+]|'|\\(?:prime|d+ot|partial|nabla|Delta)|d\^?\{?\d?\}? ?[a-z]\}?[/{]")


def named_value(content: str) -> tuple[str | None, bool]:
    """Return the right side, and whether the left is surely a name and not a product."""
    if "=" not in content:
        return None, False
    text = bare(content)
    outline = text
    for _ in range(4):
        outline = _GROUP.sub(lambda group: "·" * len(group[0]), outline)
    at = outline.find("=")
    left, right = text[:at].replace(" ", ""), text[at + 1 :].strip()
    if at < 1 or _NO_NAME.search(outline[:at].strip()) or _SEVERAL.search(outline, at):
        return None, False
    if right.rstrip(". ") == "0" and _OPERATOR.search(left):  # a differential equation, say
        return None, False
    right = text[outline.rfind("=") + 1 :]
    if ratio := _RATIO.fullmatch(left):
        parts = [part for part in ratio.groups() if part]
        return right, all(_is_applied(part) or _QUANTITY.fullmatch(part) for part in parts)
    if re.fullmatch(rf"{_SYMBOL}\([a-z]\)", left):  # the parser knows f(x), and can rename its x
        return right, False
    return right, _is_applied(left) or bool(_CUSTOMARY.fullmatch(left))


def _is_applied(term: str) -> bool:
    """Whether the term applies a function: P(X > 2) or q^d(p), but not x(x + 1) or a(b - c)."""
    found = _APPLIED.fullmatch(term)
    if found is None:
        return False
    return found[1].isupper() or not (found[1] in found[2] or re.search(r"\w[-+]", found[2]))
