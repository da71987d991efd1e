"""An option, named by its letter, its whole text or its value. The answer is always the letter.

Several options are their letters in order, as in AC.
"""

import re
from functools import lru_cache
from string import ascii_uppercase

from ..limits import LONGEST
from ..markup import bare
from ..math.formula import read_formula
from ..prose import OR, Parsed, Void, without_explanation, without_filler
from .choice_labels import as_letters, label_of
from .equivalence import same
from .number import read_number
from .stated_unit import unit_in
from .text import COPULA, fold, text_key
from .units import units_agree

Choices = tuple[str, ...]

_NAMED = (
    r"(?:(?:the |la |l['’]|a |die )?(?:option|choice|letter|answer|opción|opção|opzione|alternativa"
    r"|lettre|letra|chaguo|pilihan|вариант|الخيار|বিকল্প|विकल्प|ข้อ)s? ?:? ?|la |选项|選択肢)"
)
# As MMMLU's prompts and Korean exams label options.
_OTHER_LABELS = {
    label: letter
    for labels in ("①②③④⑤⑥⑦⑧⑨⑩", "أبجد", "অবডঢ", "কখগঘ")
    for label, letter in zip(labels, ascii_uppercase, strict=False)
}
_OTHER_LABEL = re.compile(
    rf"(?<![^\s*\",、①-⑩])\(?([{''.join(_OTHER_LABELS)}])(?![\u0620-\u064a\u0980-\u09ff])\)?"
)
_BARE_NUMBER = re.compile(r"(?:(?i:number|no\.) ?|#)?[(\[\"']?(\d\d?)(?![.,/:]?\d)[)\]\"']?")
_LETTER = re.compile(
    rf"(?i:{_NAMED})?(?:[(\[{{\"'「【] ?([A-Za-z]) ?[)\]}}\"'」】]"
    r"|([A-Za-z])(?=$|[).:,;!。、/]\W|[).:,;!。、/]$|\)| [-(]"
    r"| (?:or|and|is|because|since|as|weil|denn|car|parce|porque|pois|perché|kwa|karena)\b)"
    r"|([B-HJ-Z]|[AI](?! [a-z]|'))(?![A-Za-z\d'^_=+*-]| ?=|\.[A-Za-z]\.))"
)
_AND = re.compile(r"[\s).]*(?:[,/&、;]|,? ?(?:and|or)\b|和|と|와|과) ?")
_JOINT = re.compile(r"[,;&+、]|\b(?:and|und|et|y|e)(?= )|[和と와과]")
_LETTER_RUN = re.compile(r"(?:\([A-Z]\) ?){2,}|(?:[A-Z] ?){2,}")
_LIST = r"\(?\b[A-Z]\)?(?:(?:, and |, | and )\(?[A-Z]\b\)?)+"
_ALL_RIGHT = re.compile(
    rf"({_LIST}) are (?:both |all |the )?(?:correct|right|true)"
    rf"|\b(?:are|is|choose|select) ({_LIST})\W*$"
)
_MENTION = re.compile(
    r"\(([A-Za-z])\)|\b(?i:option|choice|letter) \(?([A-Z])\b|(?<![A-Za-z\d])([A-Z])(?:\)|项|번)"
    r"|\b([A-Z]) (?:is|fits|seems|would be) (?:the )?(?:correct|right|best|true|most|only|closest)"
    r"|(?:\b(?:is|be|it's|choose|pick|select|with|say|leaves|leaving"
    r"|(?i:so|therefore|hence|thus)),? "
    r"|[:是为选は] ?)([A-Z])(?:\W*$|です|입니다|,)"
)
_RULED_OUT = re.compile(
    r"\b(?:not|never|neither|wrong|incorrect|false|out|eliminat\w+)\b|n't", re.I
)


def letter_of(index: int) -> str:
    """Return an option's letter: A to Z, then AA, AB and so on."""
    return (letter_of(index // 26 - 1) if index >= 26 else "") + ascii_uppercase[index % 26]


@lru_cache(maxsize=1024)
def option_texts(choices: Choices) -> Choices:
    """Return the options without the labels that some data sets put before them."""
    labels = [
        re.match(rf"\s*\(?{letter_of(index)} ?[).:]\s*", choice, re.I)
        for index, choice in enumerate(choices)
    ]
    if not all(labels):
        labels = [re.match(rf"\s*\(?{n}[).] +", choice) for n, choice in enumerate(choices, 1)]
    if all(labels):
        choices = tuple(label.string[label.end() :] for label in labels if label)
    return tuple(choice[:LONGEST] for choice in choices)


def read_choice(content: str, choices: Choices) -> Parsed:
    if not (content.isascii() or content in choices or re.match(r"\W*[A-Z]", content)):
        content = _OTHER_LABEL.sub(lambda label: f"({_OTHER_LABELS[label[1]]})", content)
    text = bare(content).rstrip(".。 ")
    if text in _letters(choices):
        return text
    whole = _by_text(text, choices)
    if whole is None and content in choices and content[:1].isdigit():  # "2. Neon"
        return letter_of(choices.index(content))
    text = as_letters(text, choices)
    text = re.sub(r"""^["“'](?=\(?[A-Z](?:[.:)]|$))""", "", without_filler(text))
    if whole := whole or _by_text(text, choices) or named_choice(text, choices):
        return whole
    if several := _several(text, choices) or _several(without_explanation(text), choices):
        return several
    offers = [_leading(offer.strip(" ,("), choices) for offer in OR.split(text)[:8]]
    if len(offers) > 1 and offers[0]:
        explained = without_explanation(text) != text and not OR.search(without_explanation(text))
        hedged = len(set(offers) - {None}) > 1 and not (explained and ", but" not in text)
        return Void.HEDGED if hedged else offers[0]
    return _leading(text, choices) or _by_value(content, choices)


def named_choice(line: str, choices: Choices) -> str | None:
    """Return the letter, if `line` is only a letter or a letter and its option's text."""
    text = as_letters(bare(line).rstrip(". "), choices)
    found = _LETTER.match(text)
    if found is None or (letter := _letter_in(found)) not in _letters(choices):
        return None
    rest = text[found.end() :].lstrip(").:- ")
    return letter if not rest or _by_text(rest, choices) == letter else None


def numbered_choice(content: str, choices: Choices) -> str | None:
    """Return the letters of the options that `content` names by bare numbers, counted from 1.

    A number that is some option's own value is not read as a position.
    """
    text = COPULA.sub("", without_filler(bare(content)).rstrip(".。 "))
    first = _BARE_NUMBER.match(text)
    if first is None or not 0 < int(first[1]) <= len(choices):
        return None
    letter, rest = letter_of(int(first[1]) - 1), text[first.end() :]
    if _by_text(rest.strip("().:,-–— "), choices) == letter:
        return letter
    if any(_value(option) == first[1] for option in option_texts(choices)):
        return None
    if _AND.match(rest) and not OR.search(rest):
        listed = _BARE_NUMBER.sub(lambda number: label_of(number, choices), text)
        if several := _several(listed, choices):
            return several
    rest = without_explanation(f" {rest}").strip()
    is_label = first[0].endswith(")") or re.match(r"[.:(–—] ?\D|- \D|is (?:correct|right)", rest)
    return letter if not rest or (is_label and not OR.search(rest)) else None


def has_values(choices: Choices) -> bool:
    return any(re.match(r"\W*\d", option) for option in option_texts(choices))


def concluding_choice(sentence: str, choices: Choices) -> Parsed:
    """Return the one option that `sentence` argues for."""
    text = bare(sentence)
    if whole := _by_text(text, choices) or named_choice(text, choices):
        return whole
    text = as_letters(text, choices)
    clauses = re.split(r"[,;] (?=so|but|not|while|and|which|leaving)| (?:because|since|but) ", text)
    text = ", ".join(clause for clause in clauses if not _RULED_OUT.search(clause))
    if listed := _ALL_RIGHT.search(text):
        return _several(listed[1] or listed[2], choices)
    letters = set(map(_letter_in, _MENTION.finditer(text)))
    named = letters & set(_letters(choices)) or _by_mention(text, choices)
    if len(named) > 1:
        return Void.HEDGED if OR.search(text) else None
    return named.pop() if named else None


@lru_cache(maxsize=1024)
def _letters(choices: Choices) -> Choices:
    return tuple(map(letter_of, range(len(choices) or 26)))


def _letter_in(found: re.Match[str]) -> str:
    """Return the letter that a match of `_LETTER` or `_MENTION` holds, in upper case."""
    return found[found.lastindex or 0].upper()


def is_several(answer: str, choices: Choices) -> bool:
    return len(answer) > 1 and answer.isalpha() and answer.isupper() and len(choices) <= 26


def _several(text: str, choices: Choices) -> str | None:
    """Return the letters, if `text` is nothing but a list of options."""
    text = re.sub(
        r"""(?i:^(?:options|choices) )|[\[\]{}"'“”]|\\(?=[{}])"""
        r"""| are (?:both |all )?(?:correct|right|true)$|です$|입니다$""",
        "",
        text,
    )
    parts = [part for piece in _JOINT.split(text) if (part := piece.strip(" ."))]
    if len(parts) == 1:
        run = text.upper() if choices and text.isalpha() else text
        parts = re.findall("[A-Z]", run) if _LETTER_RUN.fullmatch(run) else []
        # A word, such as "bad" or NO, is no list.
        doubtful = text.isalpha() and (run != text or not choices)
        if len(set(parts)) < len(parts) or (
            doubtful and (parts != sorted(parts) or max(run) > "J")
        ):
            return None
    letters = [_named_in_a_list(part, choices) for part in parts[:30]]
    if len(letters) < 2 or not all(letters) or len(choices) > 26:
        return None
    return "".join(sorted(set(filter(None, letters))))


def _named_in_a_list(part: str, choices: Choices) -> str | None:
    labelled = None if choices else re.match(r"\(?([A-Z])[).] ", part)
    return labelled[1] if labelled else named_choice(part, choices) or _by_text(part, choices)


def _leading(text: str, choices: Choices) -> Parsed:
    clause = without_explanation(text)
    return (
        _by_text(clause, choices)
        or _by_text(re.sub(r" \([^()]*\)$", "", clause), choices)
        or _by_letter(text, choices)
        or _by_text(clause.partition(", ")[0] if " and " not in clause else "", choices)
        or _by_value(clause, choices)
    )


def _by_letter(text: str, choices: Choices) -> Parsed:
    found = _LETTER.match(text)
    if found is None or (letter := _letter_in(found)) not in _letters(choices):
        return None
    rest = text[found.end() :]
    joint = _AND.match(rest)
    other = _LETTER.match(rest, joint.end()) if joint else None
    if other and not re.match(r" (?:is|are|was|does|would)\b", rest[other.end() :]):
        second = _letter_in(other)
        if second != letter and second in _letters(choices):
            return Void.HEDGED
    return letter


@lru_cache(maxsize=1024)
def _spellings(choices: Choices) -> tuple[list[str], list[str]]:
    cased = [bare(option).rstrip(". ") for option in option_texts(choices)]
    return cased, [text_key(fold(option)) for option in cased]


def _by_text(text: str, choices: Choices) -> str | None:
    cased, folded = _spellings(choices)
    if not text or not choices:
        return None
    if text in cased:  # first, since Aa and AA are two genotypes
        return letter_of(cased.index(text))
    key = text_key(fold(text))
    return letter_of(folded.index(key)) if key and key in folded else None


def _by_mention(text: str, choices: Choices) -> set[str]:
    words = fold(text)
    found = {}
    for index, option in enumerate(option_texts(choices)):
        name = fold(option)
        if len(name) > 1 and re.search(rf"(?<![a-z\d.-]){re.escape(name)}(?![a-z\d]|\.\d)", words):
            found[letter_of(index)] = name
    names = set(found.values())
    return {key for key, name in found.items() if not any(name in o for o in names - {name})}


def _value(text: str) -> Parsed:
    one_number = (
        len(re.findall(r"\d+(?:[.,/]\d+)*", re.sub(r"[a-z]\^\{?-?\d", "", bare(text)))) == 1
    )
    return (read_number(text, words=False) if one_number else None) or read_formula(text)


def _by_value(content: str, choices: Choices) -> Parsed:
    if not choices or not re.search(r"[\d\\π]", content):
        return None
    value = _value(content) or read_number(content, words=False)
    if not isinstance(value, str):
        return value
    options = [_value(option) for option in option_texts(choices)]
    equal = [i for i, o in enumerate(options) if isinstance(o, str) and same(value, o, "math")]
    equal = [index for index in equal if options[index] == value] or equal
    unit = unit_in(content, value)
    texts = option_texts(choices)
    equal = [i for i in equal if units_agree(unit, unit_in(texts[i], str(options[i])))]
    return letter_of(equal[0]) if len(equal) == 1 else None
