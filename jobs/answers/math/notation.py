"""Mathematics as people write it, reduced to the tokens that the parser knows.

Units, labels and remarks are dropped here. Pi, roots, i, exponents and variables never are.
"""

import re

from ..markup import plain, text_groups
from .numerals import SCALES
from .parser import FUNCTIONS, Unreadable

_ALIASES = {
    alias: token
    for token, aliases in {
        "*": r"× · ⋅ ∗ \times \cdot \ast times",
        "/": r"÷ \div",
        "+": "plus",
        "-": "minus negative",
        ",": r"; 、 and \land",
        "%": "percent",
        "|": r"\vert \lvert \rvert \mid",
        "(": r"\langle ⟨",
        ")": r"\rangle ⟩",
        "[": r"\lbrack",
        "]": r"\rbrack",
        "<": r"\lt",
        ">": r"\gt",
        r"\{": r"\lbrace",
        r"\}": r"\rbrace",
        r"\le": r"≤ ⩽ <= \leq \leqslant",
        r"\ge": r"≥ ⩾ >= \geq \geqslant",
        r"\ne": r"≠ != \neq",
        r"\pm": "± +/- +-",
        r"\mp": "∓",
        r"\pi": "π pi",
        r"\infty": "∞ infinity inf oo infty",
        r"\sqrt": "√",
        r"\cup": r"∪ \bigcup",
        r"\in": "∈",
        r"\approx": "≈",
        r"\emptyset": r"∅ \varnothing",
        r"\lfloor": "⌊",
        r"\rfloor": "⌋",
        r"\lceil": "⌈",
        r"\rceil": "⌉",
        r"\theta": "θ theta",
        r"\alpha": "α",
        r"\beta": "β",
        r"\lambda": "λ",
        r"\phi": r"φ \varphi",
        r"\omega": "ω",
        r"\arcsin": "asin",
        r"\arccos": "acos",
        r"\arctan": "atan",
        r"\lor": r"or \vee 또는 または 或",
    }.items()
    for alias in aliases.split()
} | {name: f"\\{name}" for name in (*FUNCTIONS, "sqrt")}
# After a measurement, even one letter is a unit. After a whole number it is a variable.
_MEASURED = r"(?:\w+ ?= ?)?-?(?:\d+\.\d+|[\d.]+ ?(?:\\times|\\cdot|[×*x]) ?10\^\{?-?\d+\}?)"
_PREFIXED = (
    r"(?:(?:[npμ]|\\mu ?)[msgAFC]|[mkMG](?:[VAWJNΩ]|Pa|eV|Hz|mol)"
    r"|ms|eV|atm|k?cal|dB|k?Wh|[kM]?pc|AU|Wb)"
)
_PER = r"(?:[ /·][a-zA-Z]{1,3}|\^\{?-?\d\}?){0,4}"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (
            r"\\begin\{(?:[pbB]|small)?matrix\}|\\begin\{array\}(?:\{[lcr| ]*\})?",
            r"\\begin{pmatrix}",
        ),
        (r"\\end\{(?:(?:[pbB]|small)?matrix|array)\}", r"\\end{pmatrix}"),
        (r"[(\[] ?(\\begin\{pmatrix\}.*?\\end\{pmatrix\}) ?[)\]]", r"\1"),
        (
            r"\\mathbb ?\{? ?R\b ?\}?|(?i:(?:\\text\{ ?)?all real(?: number)?s(?: ?\})?)",
            r"(-\\infty,\\infty)",
        ),
        (r"(?<=\\\{) ?([a-z]) ?\\in ?\(-\\infty,\\infty\)", r"\1"),
        (r"^\]([^][]*)\[$", r"(\1)"),
        (r"^[A-Z](?=\([^()]*,[^()]*\)$)", ""),
        (r"\\frac(?:\{\\(?:text|mathrm)\{[a-zA-Z ]+\}(?:\^\d)?\}){2}$", ""),
        (r"\\prime ?|′", "'"),
        (r"\^ ?(?:\{ ?('+)\}|('))", r"\1\2"),
        (r"\\ddot ?(?:\{(\\?[a-zA-Z]+)\}|(\\[a-z]+|[a-zA-Z]))", r"\1\2''"),
        (r"\\dot(?!s) ?(?:\{(\\?[a-zA-Z]+)\}|(\\[a-z]+|[a-zA-Z]))", r"\1\2'"),
        (rf"^((?:\w+ ?= ?)?-?\d+) {_PREFIXED}{_PER}$", r"\1"),
        (rf"^({_MEASURED})(?: ?{_PREFIXED}| [msghVAWJNKLMTΩÅ]){_PER}$", r"\1"),
        (r"plus or minus", "±"),
        (r"∛", r"\\sqrt[3]"),
        (r"(?<=[)\]]) ?[Uu] ?(?=[(\[])", r"\\cup"),
        (r"(?<=\d) x (?=\d)|(?<=\d)x(?=10\^)", "*"),
        (
            r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]\d{2,}|\+?\d+|-\d+(?=$|[,)]))(?!\w)(?<!^\de[-+]\d)",
            r"(\1*10^{\2})",
        ),
        (r"(?<![\w./^])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"(\.\d*?)(\d{1,3}?)\2{2,}(?:\.{3}|\\l?dots)", r"\1\\overline{\2}"),
        (r"\.+$", ""),
        (r"\^ ?\{? ?(?:\\(?:text|mathrm)\{)? ?(?:st|nd|rd|th)\b ?\}*|(?<=\d)(?:st|nd|rd|th)\b", ""),
        (r"° ?(?:\\(?:text|mathrm)\{ ?[CF]\}|[CF]\b)", "°"),
        (r"(?<=[\w)}]) squared\b(?<![a-z]{2} squared)", "^2"),
        (r"(?<=[\w)}]) cubed\b(?<![a-z]{2} cubed)", "^3"),
        (r"\b(?:the )?square root of ", r"\\sqrt "),
        (r"^([a-zA-Z]) in (?=[(\[\\])", r"\1\\in "),
    ]
]
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_TOKEN = re.compile(
    r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\\.|\d+(?:\.\d+|\.(?=\\overline))?|\.\d+|[A-Za-z]+(?:'[a-z]+)?"
    r"|<=|>=|\+/-|(?<= )!=|[^\W\d_α-ωA-Za-z]+|\S"
)
_UNITS = re.compile(
    r"[cmk]m|kg|mg|m[lL]|ft|in|yd|mi|lbs?|oz|hrs?|mins?|mph|kph|sq|k?Hz|k[WJN]|Pa|rad|deg|mol"
    r"|cents?|days?|feet|USD"
)
_RUN_TOGETHER = re.compile(r"(?!cost|pit)([a-z]?)(sin|cos|tan|ln|log|sqrt|pi)([xyztri]?)")
_SHORT_WORDS = {"is", "of", "to", "if", "no", "for", "all", "not", "any", "at", "as", "by", "so"}
_REMARKS = {"for", "in", "per", "because", "since", "which", "after", "each", "as", "so", "at"}
_OPERATIONS = {
    "not",
    "mod",
    "modulo",
    "factorial",
    "root",
    "less",
    "more",
    "than",
    "over",
    "divided",
}
_ENDS = {",", r"\lor", ")", "]", r"\}", "}", "&", "\\\\", "=", r"\approx"}


class _Word(str):
    """A token that is prose."""


def tokens_of(content: str) -> list[str]:
    """Return the parser's tokens for `content`. Raises Unreadable if it is prose."""
    text = re.sub(r"(?<!\.\.)\.$", "", plain(content)).rstrip("。,; ").lstrip(":= ")
    if system := re.fullmatch(r"\\begin\{cases\}(.*)\\end\{cases\}", text):
        text = ",".join(filter(None, (row.strip(", ") for row in system[1].split("\\\\"))))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _THOUSANDS.sub(lambda found: _ungrouped(found, text), text)
    tokens: list[str] = []
    for place, piece in enumerate(text_groups(text)):
        for found in _TOKEN.finditer(piece):
            tokens += _classified(found, bool(place % 2), bool(tokens) and tokens[-1] != "{")
    return _without_words(tokens)


def is_word(letters: str) -> bool:
    """Whether a run of letters is a word rather than a product such as abc or mgh."""
    lower = letters.lower()
    if len(letters) < 3:
        return False
    return len(letters) > 4 or (
        bool(set(lower) & set("aeiou")) and list(lower) != sorted(set(lower))
    )


def _ungrouped(found: re.Match[str], text: str) -> str:
    """Drop the comma of 1,250, except between brackets, where (1,250) is a pair."""
    before = text[: found.start()]
    bracketed = len(re.findall(r"[(\[]|\\\{", before)) > len(re.findall(r"[)\]]|\\\}", before))
    listed = bracketed and ",0" not in found[0] and ", " not in text
    return found[0] if listed else found[0].replace(",", "")


def _classified(found: re.Match[str], in_text: bool, follows: bool) -> list[str]:
    token = found[0]
    if alias := _ALIASES.get(token) or (
        token.isalpha() and len(token) > 2 and _ALIASES.get(token.lower())
    ):
        return [alias]
    if not token[0].isalpha() or re.fullmatch("[α-ωΑ-Ω]", token):
        return [token]
    if token.lower() in SCALES and follows:
        return ["*", str(SCALES[token.lower()])]
    before = found.string[max(0, found.start() - 1) : found.start()]
    if function := _RUN_TOGETHER.fullmatch(token):
        return [*function[1], f"\\{function[2]}", *function[3]]
    if in_text:
        word = len(token) > 1 or (follows and token not in "ie" and found.string.strip()[0] != "(")
    else:
        word = (
            not token.isascii()
            or (is_word(token) and not (before.isdigit() and len(token) < 4))
            or (
                token[0].lower() + token[1:] in _SHORT_WORDS
                and before in ("", " ")
                and found.string.startswith(" ", found.end())
            )
            or bool(
                _UNITS.fullmatch(token)
                and re.search(r"[\d}π] ?$|pi $", found.string[: found.start()])
            )
            or (token == "m" and before == " " and found.string.startswith("/s", found.end()))
        )
    return [_Word(token)] if word else list(token)


def _without_words(tokens: list[str]) -> list[str]:
    kept: list[str] = []
    at = 0
    while at < len(tokens):
        token = tokens[at]
        if not isinstance(token, _Word):
            if token in (",", r"\lor") and kept[-1:] == [","]:  # ", and"
                kept.pop()
            kept.append(token)
            at += 1
        elif kept[-2:] == ["_", "{"] or kept[-1:] == ["_"]:
            kept += ["{", *token, "}"]
            at += 1
        elif not kept or (kept[-1] in (",", r"\lor") and token not in _REMARKS):
            at = _after_label(tokens, at)
        else:
            at = _after_unit(tokens, at, kept)
    return kept


def _after_label(tokens: list[str], at: int) -> int:
    """Return the position after a label such as "Maximum =" or "Case 2:"."""
    while at < len(tokens) and isinstance(tokens[at], _Word):
        at += 1
    if tokens[at + 1 : at + 2] == [":"]:
        at += 1
    if tokens[at : at + 1] not in (["="], [":"]):
        raise Unreadable
    return at + 1


def _after_unit(tokens: list[str], at: int, kept: list[str]) -> int:
    """Return the position after words such as "km/h", "square feet in 3 days" or "for all x"."""
    if kept[-1] == "(" and len(kept) > 1 and ")" in tokens[at:]:  # a remark in brackets
        if any(token == r"\lor" or token in _OPERATIONS for token in tokens[at:]):
            raise Unreadable
        kept.pop()
        return tokens.index(")", at) + 1
    if kept[-1] == ",":
        kept.pop()
    unit_or_remark = tokens[at] in _REMARKS or _UNITS.fullmatch(tokens[at])
    if not kept or (len(kept) < 3 and "".join(kept).isalpha() and not unit_or_remark):
        raise Unreadable
    remark, depth = False, 0
    while at < len(tokens) and (depth or tokens[at] not in _ENDS or (remark and tokens[at] == "=")):
        token = tokens[at]
        remark = remark or token in _REMARKS
        depth += (token in ("{", "(", "[")) - (token in ("}", ")", "]"))
        of_unit = (
            token in ("/", "*", ".", "^", "{", "}", "-") or depth or tokens[at - 1] in ("^", "/")
        )
        if (
            token in _OPERATIONS
            or token == "is"
            or not (remark or of_unit or isinstance(token, _Word))
        ):
            raise Unreadable
        at += 1
    return at
