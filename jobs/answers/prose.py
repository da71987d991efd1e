"""How sentences around an answer go: where they end, and how they hedge, refuse or explain."""

import re
from enum import Enum


class Void(Enum):
    """A statement that leaves the sample with no answer, whatever it said before."""

    HEDGED = "hedged"
    REFUSED = "refused"
    UNREADABLE = "unreadable"


Parsed = str | Void | None
"""A normalised answer, or None where the text offers nothing and an earlier one may count."""

SENTENCE_END = re.compile(
    r"(?=[\n。！？।؟.!?<])(?:\n|[。！？।؟]|(?=</ ?(?i:(?:final.?)?answer))"
    r"|(?:(?<!\b[A-Z]\.[A-Z])(?<!\b(?:St|Mt|Dr|Mr|Ms|Jr|vs|sq|Rs))(?<!\bMrs)"
    r"(?<!\bapprox)(?<!\b(?:Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec))(?<!\\right)(?<!\\left)"
    r"(?<!\b[ap]\.m)\.|(?<![\d)\\])!|!(?=[*\s]*(?:[A-Z]|$))|\?)[*_\"”']{0,3}(?=\s|$|</))"
)
EXPLANATION = re.compile(
    r"[,;:]? (?:because|since|given that|due to|which|whereas|and not)\b|; (?=[a-z]{2,} [a-z])"
    r"|[,;] (?:as|so|for|i\.e\.|that is|not|but|and (?:this|that|it|so|I|we)|where|when|who|with"
    r"|after|rounded|meaning|making|about|approximately)\b"
    r"| [—–] (?=[A-Za-z]+ ?[a-z])| - (?=[A-Za-z]{2,} [a-z]{2})|—(?=[A-Za-z]{2})"
    r"|[，,] ?(?:因为|即)|\s?[✅✓✔∎]"
)
FILLER = re.compile(
    r"(?:[\s:,~≈=>→⇒\u2600-\u27bf\u2b50\U0001f300-\U0001faff]"  # emoji too
    r"|\.\.\.|\\approx|\\sim\b|#(?=\d)|약 |約|大约|约|총 |およそ"
    r"|(?:about|approximately|approx\.?|roughly|around|exactly|just|simply|clearly|therefore|thus"
    r"|hence|then|indeed|actually|really|still|now|also|again|only|I (?:think|believe|guess)"
    r"|(?:most )?(?:probably|likely|definitely|certainly)|obviously|of course|equal to"
    r"|daher|somit|donc|entonces"
    r"|a total of|either|both|maybe|perhaps|possibly|instead|in fact)(?=[\s,:])"
    r"|the (?:number|value|fraction|point|ordered pair|interval|set|matrix|vector|line|equation"
    r"|expression|function|polynomial)(?= [^a-z]| [b-z]\b))*",
    re.I,
)
_PERHAPS = (
    r"(?:(?:maybe|perhaps|possibly|else|even|alternatively|equivalently|it|is|could|might"
    r"|may|also|be|about|approximately|roughly|around),? ){0,5}"
)
OR = re.compile(
    rf"(?:(?<!plus )\b(?:and/)?or\b,? ?{_PERHAPS}"
    r"|\b(?:(?:but|though|although) )?(?:it|this) (?:could|might|may) (?:also |equally |well )?be "
    r"|\b(?:but|though|although) (?=\S+ (?:\w+ )?(?:is|seems) (?:also|equally) (?:poss|plaus))"
    r"|(?:(?<=[,;(] )|(?<=\())(?:maybe|perhaps|possibly|alternatively,?) "
    r"|또는|혹은|아니면|または|もしくは|あるいは|或者是?|或是?|还是"
    r"|(?<= )(?:oder|ou|o|oppure|или|au|atau|tabi|หรือ|বা|অথবা|या|లేదా|أو)"
    r"(?= \W?(?:\d|(?-i:[A-Z])\b)))\s*",
    re.I,
)
REFUSAL = re.compile(
    r"\b(?:I|we)(?: a|'|’)?(?:m|re)? (?:\w+ )?(?:cannot|can['’]?t|can not|could ?n[o'’]t|unable"
    r"|not able|not sure|unsure|not certain|do(?: not|n['’]t) (?:know|have enough)|have no idea"
    r"|need (?:more|the \w+ to)|give up)\b"
    r"|\b(?:cannot|can['’]t|can not) be (?:determined|answered|solved|calculated|computed|found)"
    r"|\b(?:impossible|not possible|unable|no way|hard) to "
    r"(?:determine|answer|say|tell|know|solve|calculate)"
    r"|\b(?:problem|question) does(?: not|n['’]t) (?:give|say|provide|specify|state|tell)"
    r"|\b(?:not enough|insufficient|too little) (?:info|data|is given|to go on|detail)"
    r"|\bsorry,|(?:, |am |'m )sorry\b|\bno one (?:could|can)\b|^\D* (?:is|are) missing\b"
    r"|(?:^|\b(?:is|are|remains) )"
    r"(?:unknown|unclear|undetermined|not (?:given|known|sure|clear|provided|stated))\W*$"
    r"|^(?:n/a|no answer|no idea|unsure|cannot (?:determine|tell|say))\W*$"
    r"|알 수 없|모르겠|구할 수 없|풀 수 없|[わ分]かりません|不明です"
    r"|无法(?:确定|回答|计算|判断)|不知道",
    re.I,
)
PLACEHOLDER = re.compile(
    r"[\s\[({<*_`\"'$]*(?:\\text\{)?(?:(?:(?:put|insert|write|your|the|my|final|correct|numeric"
    r"|numerical|actual|a)[ _-]?){0,4}(?:answer|result|value|number|letter|option|choice|solution)"
    r"(?:[ _](?:goes|here|letter|only)){0,2}|\.{2,}|…|\\[lc]?dots|\?+|_+|xxx+|tbd|placeholder"
    r"|\\(?:square|quad|phantom\{\w*\})|yes ?(?:/|or) ?no|true ?(?:/|or) ?false|정답|답|答え|答案"
    r"|A ?[,/|] ?B ?[,/|] ?C[ ,/|]+(?:or )?D(?:[ ,/|]+(?:or )?E)?)?"
    r"[\s\])}>*_`\"'$.]*",
    re.I,
)
"""What a model copies from its instructions. It matches the empty answer too."""
REMARK = re.compile(
    r"(?:(?:in)?correct|right|wrong|not|consistent|reasonable|plausible|clear|obvious|simple|easy"
    r"|straightforward|tricky|subtle|unique|valid|verified|confirmed|the same|unchanged|a (?:bit"
    r"|little)|as (?:follows|above|expected|shown)|(?:given|shown|stated|found|obtained|based"
    r"|expected|supposed|required|asked|written|expressed|rounded|boxed|calculated|derived)"
    r"|in (?:the|\S+ form(?:at)?)|above|below|see|final$|an? (?:integer|number|fraction)|one of)\b",
    re.I,
)
"""After "the answer is", these words talk about the answer and do not give it."""
CODE = re.compile(
    r"(?:\A|[\n`])\s*(?:(?:SELECT|INSERT|UPDATE|DELETE|CREATE|DROP|ALTER|WITH) .*\b[A-Z]{2,}\b"
    r"|select .* from |insert into |update \w+ set |delete from |def \w+\(|class \w+[:(]"
    r"|(?:import|return|assert|lambda|print|const|var|sudo|git|pip)[ (]|for \w+ in .*:|#include)"
    r"|[A-Za-z)\]] (?:==|\+=|&&|\|\|) |[a-z]\.[a-z_]{2,}\(|[)\w];\s*\}| --[a-z]{2}"
)
"""A program or a query, in which no number is a result."""
CALCULATION = re.compile(
    r"[\d)}] ?(?:[-+*/×÷x]|\\times|\\cdot|\\div) ?\W{0,2}\d|[=≈]\s?\W{0,3}\d|\\frac"
)


def sentence_end(stop: re.Match[str]) -> int:
    """Return where a `SENTENCE_END` match ends its sentence.

    A lone mark is left out. A mark that quotes or emphasis follow is kept, with them.
    """
    return stop.end() if len(stop[0]) > 1 else stop.start()


def without_filler(text: str) -> str:
    filler = FILLER.match(text)
    return text[filler.end() :] if filler else text


def without_explanation(text: str) -> str:
    explanation = EXPLANATION.search(text, 1)
    return text[: explanation.start()] if explanation else text
