"""Answers in words, and the dates and times that have more than one spelling."""

import itertools
import re
import string
import unicodedata

from ..markup import bare
from ..math.numerals import IN_WORDS, numeral_at
from ..prose import OR, Parsed, Void, without_explanation, without_filler

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
DATE = re.compile(
    rf"(?<![\d/])(?:(\d\d?)/(\d\d?)/(\d{{4}})|\b{_MONTH} {_DAY},? (\d{{4}})"
    rf"|{_DAY} (?:of )?{_MONTH},? (\d{{4}})"
    rf"|(\d{{4}})[-/年년] ?(\d\d?)[-/月월] ?(\d\d?)[日일]?)(?![\d/])",
    re.I | re.A,
)
_ORIGIN = re.compile(r"\b(?:from|after|before|since|of|than|not) (?:\w+ ){0,2}\(?$|\($")
_TIME = re.compile(r"0?(\d\d?:[0-5]\d(?::[0-5]\d)?)(?![\d:]) ?(?:([ap])\.? ?m\b)?", re.I)
_LETTERS = str.maketrans(
    dict.fromkeys("\"'‘’‚“”„«»「」『』《》´ʼ")
    | {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "—": "-", "、": ","}
)
COPULA = re.compile(
    r" ?(?:입니다|이다|이에요|예요|이야|です|でした|である|になります|となります)[.。!]?$"
)
_ADVERB = re.compile(r"(?:most|either|indeed|therefore|maybe|perhaps|[a-z]{4,}ly) ")
SNAKE_CASE = re.compile(
    r"(?=[^_]{3}|.*_[A-Za-z]{3})[A-Za-z]{2,}(?:\\?_[A-Za-z\d]+)*\\?_[A-Za-z]{2,}\.?"
)
_BETWEEN_WORDS = re.compile(
    r"(?<=[^\W_])\\?_(?=[^\W_])|(?<=[^\W\d_]{2})/(?=[^\W\d_]{2})|(?<=\w)(?:[:;?!]| -)(?= \w)"
    r"|(?<=\w)\?$"
)
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_EMPHASISED = re.compile(r"\s*(?:\*\*([^*]+)\*\*|\*([^*]+)\*|\"([^\"]+)\"|“([^”]+)”|「([^」]+)」)")


def read_text(content: str, exact: bool) -> Parsed:
    """Read `content` as words. Unless it is `exact`, an explanation may follow them."""
    if dated := _read_date(bare(content), exact):
        return dated
    quoted = _EMPHASISED.match(content)
    if not exact:
        if quoted and not re.match(r",? (?:or|and) |,? ?[*\"“]", content[quoted.end() :]):
            content = quoted[0]
        content = without_explanation(content)
        content = re.sub(r"(?<=\w) \((?!or |maybe)[^()]*\)\W*$", "", content)
        content = re.sub(r", (?:the|an?) [a-z]+\b.*", "", content)  # "Lisbon, the capital"
        named = without_filler(content)
        if content[:1].islower() and (named[:1].isupper() or _ADVERB.match(content)):
            content = named or content
    if not re.fullmatch(r"\s*[\"“「][^\"“「]*[\"”」]\W*", content):  # a title may hold an "or"
        offers = [fold(offer.strip(" ,(")) for offer in OR.split(bare(content))]
        if len(offers) > 1 and all(0 < len(o.split()) <= 4 and o[:4] != "not " for o in offers):
            keys = {text_key(offer.strip("()")) for offer in offers}
            return offers[0] if len(keys) == 1 else Void.HEDGED
    return fold(content) or None


def _read_date(text: str, exact: bool) -> Parsed:
    dates = list(DATE.finditer(text))
    if not dates or (exact and dates[0].start() and not re.search(r" (?:is|was) ", text)):
        return None
    if dates[0].start() == 0 and not (len(dates) > 1 and OR.search(text)):
        return spell_date(dates[0]) if len(dates) == 1 or not exact else None
    return concluding_date(text)


def concluding_date(sentence: str) -> Parsed:
    """Return the last date, passing over one that a count of days only starts from."""
    dates = list(DATE.finditer(sentence))
    main = [date for date in dates if not _ORIGIN.search(sentence[: date.start()][-30:])] or dates
    for first, second in itertools.pairwise(main):
        between = sentence[first.end() : second.start()]
        if OR.fullmatch(between.lstrip(" ,(")) and spell_date(first) != spell_date(second):
            return Void.HEDGED
    return spell_date(main[-1]) if main else None


def fold(text: str) -> str:
    """Return `text` without case, accents, quotes, a leading article or a final full stop."""
    text = COPULA.sub("", bare(text).rstrip("。"))
    if date := DATE.fullmatch(text.strip(" .\"'")):
        return spell_date(date)
    if (time := _TIME.fullmatch(text.rstrip("."))) and time[2]:
        return read_time(text) or text
    text = text.casefold().translate(_LETTERS)
    if not text.isascii():  # only these marks are accents: Japanese and Indic ones change the word
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
        text = unicodedata.normalize("NFC", text)
    text = text.strip().rstrip(".!。 ").removeprefix(": ")
    text = re.sub(r"^[\[(]([^\W\d][\w ]+)[\])]$|_\{(\d+)\}", r"\1\2", text)
    return re.sub(r"^(?:the|an?) (?=\w)", "", text)


def text_key(folded: str) -> str:
    """Return a key that two spellings of a text share, spacing and light punctuation aside."""
    folded = IN_WORDS.sub(
        _in_digits, _BETWEEN_WORDS.sub(" ", folded) if len(folded) > 3 else folded
    )
    folded = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", folded)
    folded = re.sub(r"^(-?\d+)\.0+$", r"\1", folded)
    folded = re.sub(r"(?<=[^\W\d])[-.](?=[^\W\d]| )|,", " ", folded)
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(folded.split()))


def _in_digits(words: re.Match[str]) -> str:
    return str(numeral_at(words[0].replace(",", ""), words=True))


def trivia_key(folded: str) -> str:
    """Return a key without punctuation or articles, as TriviaQA's own script compares texts."""
    words = _PUNCTUATION.sub(" ", folded).split()
    return text_key(" ".join(word for word in words if word not in ("a", "an", "the")) or folded)


def spell_date(date: re.Match[str]) -> str:
    """Return MM/DD/YYYY. Numbers with slashes keep their order, so DD/MM/YYYY stays as written."""
    parts = [part for part in date.groups() if part]
    order = (1, 0, 2) if date[7] else (1, 2, 0) if date[10] else (0, 1, 2)
    month, day, year = (parts[place] for place in order)
    number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
    return f"{number:02}/{int(day):02}/{year}"


def read_time(text: str) -> str | None:
    """Return the time of day that `text` leads with."""
    time = _TIME.match(text)
    if time is None:
        return None
    return f"{time[1]} {time[2].lower()}m" if time[2] else time[1]
