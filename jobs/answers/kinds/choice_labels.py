"""Other ways to write an option's letter: "option 2", "the second one", 2번 and BBBBB.

A number counts options from 1. A bare number is not counted so if it is an option's own value, or
if the options are numbers and the reply worked it out.
"""

import re
from collections.abc import Sequence
from string import ascii_uppercase

_COUNTED = "one|two|three|four|five|six|seven|eight|nine|ten"
_ORDINALS = "first|second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
_HAN = "一|二|三|四|五|六|七|八|九|十"
_PLACES = {
    word: place
    for row in (_COUNTED, _ORDINALS, _HAN)
    for place, word in enumerate(row.split("|"), 1)
}
_OPTION = (
    r"options?|choices?|alternativ[ea]|opción|opção|opzione|choix|pilihan|chaguo|вариант|विकल्प"
    r"|answer(?= number| #)"
)
_NUMBERED = re.compile(
    rf"(?:(?:\bthe )?\b(?:{_OPTION})(?: number| no\.| nr\.)?:? ?[#(]?(\d\d?|{_COUNTED})\b\)?"
    r"|(?:(?<=choose )|(?<=pick )|(?<=select )|(?<=go with )|(?<=选))(?:number )?(\d\d?)(?=\W*$)"
    r"|(?:选项|選択肢|보기|선택지|ข้อ) ?(\d\d?)(?: ?[번番])?"
    rf"|(?:\bthe )?\b({_ORDINALS}|\d\d?(?=st|nd|rd|th))\w{{0,2}} (?:option|choice|one\W*$)"
    rf"|(?<![\d.,])(\d\d?) ?(?:번째?|番目?)|第 ?(\d\d?|{_HAN}) ?(?:个选项|个$|项))(?![.,]?\d)",
    re.I,
)
# The 3 of "option 2 or 3", once the 2 is a letter.
_JOINED_NUMBER = re.compile(r"(?:(?<=[A-Z]\) or )|(?<=[A-Z]\) and ))(\d\d?)(?=\W*$)")
_REPEATED = re.compile(r"(?<![A-Za-z])([A-Z])\1{3,}(?![A-Za-z])|^([A-HJ-Za-h])(?: ?\2){2,}$")


def as_letters(text: str, choices: Sequence[str]) -> str:
    """Rewrite each label such as "option 2" to (B), unless an option holds those very words."""

    def unless_quoted(found: re.Match[str], label: str) -> str:
        return found[0] if any(found[0] in option for option in choices) else label

    text = _REPEATED.sub(lambda run: unless_quoted(run, f"({run[0][0].upper()})"), text)
    if not (choices and _NUMBERED.search(text)):
        return text
    text = _NUMBERED.sub(lambda number: unless_quoted(number, label_of(number, choices)), text)
    return _JOINED_NUMBER.sub(lambda number: label_of(number, choices), text)


def label_of(number: re.Match[str], choices: Sequence[str]) -> str:
    """Return (B) for a match whose last group is 2. A number past the options stays as it is."""
    written = number[number.lastindex or 0].lower()
    place = int(written) if written.isdecimal() else _PLACES.get(written, 0)
    return f"({ascii_uppercase[place - 1]})" if 0 < place <= len(choices[:26]) else number[0]
