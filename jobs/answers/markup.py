"""Taking off what only changes how an answer looks: Markdown, LaTeX spacing, character widths."""

import re
import unicodedata
from functools import lru_cache

_PLAIN = re.compile(r"[A-Za-z0-9 .,:/%+=()-]*")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ", "0123456789+-n")
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–‐‑‒﹣", "-")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\ufe0f\u00ad")
    | {"⁄": "/", "∕": "/", "º": "°", "˚": "°", "٫": ".", "٬": ","}
)
_TEXT = r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mbox|hbox|mathrm|emph)"
_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_STYLE = re.compile(
    r"\\(?:math(?:bf|it|sf|tt)|boldsymbol|bm|bold|underline|operatorname|boxed|fbox"
    r"|textcolor\{\w+\})\s*(?=\{)"
)
_BRACE = re.compile(r"\\[{}\\]|[{}]")
_TEXT_GROUP = re.compile(_TEXT + r"\s*" + _GROUP)
_PRICE = r"(?<=[$€£])([\d.,]{1,20})"
_NO_FORMULA = r"(?=[.,]?(?: [a-z]{2}|$))"  # $40k is money, and $2k$ is algebra
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"</?(?:b|i|u|em|strong|code|p|br|span)\s?/?>|`|~~[^~]{1,80}~~|\\color\{\w+\}", ""),
        (r"(?<=[\da-z)])\*\*(?=-?\d|\(|[a-z]\b)(?![^*]*\*\*(?!\w))", "^"),
        (r"\*\*|(?<!\w)__|__(?!\w)", ""),
        (r"(?<![\w)}\]*^])([*_])(?=\S)([^*_]{1,200})(?<=\S)\1(?![A-Za-z\d(])", r"\2"),
        (r"(?<=\d)(?:\{,\}|,\\! ?|\\[, ;]|\\thinspace ?)(?=\d{3}(?!\d))", ""),
        (r"\{([,.])\}", r"\1"),
        (rf"{_PRICE}[kK]{_NO_FORMULA}", r"\1 thousand"),
        (rf"{_PRICE} ?M{_NO_FORMULA}", r"\1 million"),
        (rf"{_PRICE} ?(?:B|bn){_NO_FORMULA}", r"\1 billion"),
        (r"(?<![\w$\\])(?:US|R|A|C|HK|NZ)(?=\\?\$ ?\d[^$]*$)", ""),
        (r"\\\\(?:\[[\d.]+(?:pt|em|ex|mm)\])?", r"\\\\ "),
        (
            r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|displaystyle|textstyle)(?![a-zA-Z])",
            "",
        ),
        (r"(?<!\\)\\[()\[\]!]|\\?\$|[€£¥₩₹¢]|\\(?:pounds|euro|yen|textdollar)\b", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad(?![a-zA-Z])|(?<=[\w}])~(?=[\\A-Za-z])|&nbsp;", " "),
        (r"\\(?:[dtcs]|nice)(frac|binom)", r"\\\1"),
        (r"\^\s*(?:\{\s*(?:\\circ|o)\s*\}|\\circ)|\\(?:text)?degree\b", "°"),
        (r"\\%", "%"),
    ]
]


@lru_cache(maxsize=512)
def plain(text: str) -> str:
    """Return `text` on one line, undecorated. `\\text{}` stays, as it tells units from letters."""
    if not _PLAIN.fullmatch(text):
        if not text.isascii():
            text = _fold_characters(text)
        if "\\begin" not in text:  # backslashes doubled on their way through JSON
            text = re.sub(r"\\\\(?=[a-z]{2})", r"\\", text)
        for pattern, replacement in _REWRITES:
            text = pattern.sub(replacement, text)
        text = _unstyled(text)
    return " ".join(text.split())


def bare(text: str) -> str:
    """Return `text` as `plain` does, with each `\\text{}` replaced by its content."""
    text = plain(text)
    if "\\" in text:
        for _ in range(2):
            text = _TEXT_GROUP.sub(r" \1 ", text)
        text = " ".join(text.split())
    return text


def text_groups(text: str) -> list[str]:
    """Split `text` so that the odd pieces are what stood inside `\\text{}`."""
    return _TEXT_GROUP.split(text)


def closing_brace(text: str, start: int, most: int = 5000) -> int | None:
    """Return where the group that opened just before `start` closes, within `most` braces."""
    depth = 1
    for _, brace in zip(range(most), _BRACE.finditer(text, start), strict=False):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _unstyled(text: str) -> str:
    for _ in range(20):
        style = _STYLE.search(text)
        end = closing_brace(text, style.end() + 1) if style else None
        if style is None or end is None:
            break
        text = f"{text[: style.start()]} {text[style.end() + 1 : end]}{text[end + 1 :]}"
    return text


def _fold_characters(text: str) -> str:
    # NFKC alone would read 2² as 22 and 1½ as 11/2.
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda run: f"^{{{run[0].translate(_RAISED)}}}", text)
    text = re.sub("[₀-₉]+", r"_{\g<0>}", text)
    text = re.sub("(?<=[0-9])[¼-¾⅐-⅞]", r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
