"""How sentences around an answer go: where they end, and how they hedge, refuse or explain."""

import re
from enum import Enum


class Void(Enum):
    """A statement that leaves the sample with no answer, whatever it said before."""

    HEDGED = "hedged"
    REFUSED = "refused"


Reading = str | Void | None
"""A normalised answer, or None where the text offers nothing and an earlier one may count."""

SENTENCE_END = re.compile(
    r"\n|[。！？]|(?:(?<!\b[A-Z]\.[A-Z])(?<!\b(?:St|Mt|Dr|Mr|Ms|Jr|vs|sq|Rs))(?<!\bMrs)"
    r"(?<!\bapprox)(?<!\b(?:Jan|Feb|Mar|Apr|Aug|Sep|Oct|Nov|Dec))(?<!\\right)(?<!\\left)"
    r"(?<!\b[ap]\.m)\.|(?<![\d)\\])!|!(?=[*\s]*(?:[A-Z]|$))|\?)[*_\"”']{0,3}(?=\s|$)"
)
EXPLANATION = re.compile(
    r"[,;:]? (?:because|since|given that|due to|which|whereas)\b|[,;] (?:as|so|for|i\.e\.|that is"
    r"|not|but|and (?:this|that|it|so|I|we)|where|when|with|after|rounded|meaning|making)\b"
    r"| [—–] (?=[A-Za-z]{2})| - (?=[A-Za-z]+ [a-z]{2})|—(?=[A-Za-z]{2})|，(?:因为|即)|\s*[✅✓✔∎]"
)
FILLER = re.compile(
    r"(?:[\s:,~≈=>→]|\.\.\.|\\approx|\\sim\b|(?:about|approximately|approx\.?|roughly|around|exactly"
    r"|just|simply|clearly|therefore|thus|hence|then|indeed|actually|really|still|now|also|again"
    r"|only|I (?:think|believe|guess)|probably|most likely|likely|definitely|certainly|obviously|of course|equal to"
    r"|a total of|either|maybe|perhaps|possibly|instead|in fact)(?=[\s,:])|약 |約|大约|约|총 |およそ)*",
    re.I,
)
_PERHAPS = (
    r"(?:(?:maybe|perhaps|possibly|else|even|rather|alternatively|equivalently|it|is|could|might"
    r"|may|also|be|about|approximately|roughly|around),? ){0,5}"
)
OR = re.compile(
    rf"(?:\b(?:and/)?or\b,? ?{_PERHAPS}|\b(?:(?:but|though|although) )?(?:it|this) (?:could|might|may)"
    r" (?:also |equally |well )?be |(?<=[,;(] )(?:maybe|perhaps|possibly|alternatively,?) "
    r"|(?<=\()(?:maybe|perhaps|possibly) |또는|혹은|아니면|または|もしくは|あるいは|或者是?|或是?|还是)\s*",
    re.I,
)
REFUSAL = re.compile(
    r"\b(?:I|we)(?: a|'|’)?(?:m|re)? (?:\w+ )?(?:cannot|can['’]?t|can not|could ?n[o'’]t|unable"
    r"|not able|not sure|unsure|not certain|do(?: not|n['’]t) (?:know|have enough)|have no idea"
    r"|need (?:more|the \w+ to)|give up)\b|\b(?:cannot|can['’]t|can not) be (?:determined|answered"
    r"|solved|calculated|computed|found|known)|\b(?:impossible|not possible|unable|no way|hard) to "
    r"(?:determine|answer|say|tell|know|solve|calculate)|\b(?:not enough|insufficient|too little)"
    r" (?:info|data|is given|to go on|detail)|\bsorry,|(?:, |am |'m )sorry\b|\bno one (?:could|can)\b"
    r"|(?:^|\b(?:is|are|remains) )(?:unknown|unclear|undetermined|not (?:given|known|sure"
    r"|clear|provided|stated))\W*$|^(?:n/a|no answer|no idea|unsure|cannot (?:determine|tell|say))\W*$"
    r"|^\D* (?:is|are) missing\b|알 수 없|모르겠|구할 수 없|풀 수 없|[わ分]かりません|不明です|无法(?:确定|回答|计算|判断)|不知道",
    re.I,
)
PLACEHOLDER = re.compile(
    r"[\s\[({<*_`\"'$]*(?:\\text\{)?(?:(?:(?:put|insert|write|your|the|my|final|correct|numeric"
    r"|numerical|actual|a)[ _-]?){0,4}(?:answer|result|value|number|letter|option|choice|solution)"
    r"(?:[ _](?:goes|here|letter|only)){0,2}|\.{2,}|…|\\[lc]?dots|\?+|_+|xxx+|tbd|placeholder"
    r"|\\(?:square|quad|phantom\{\w*\})|yes ?(?:/|or) ?no|true ?(?:/|or) ?false|정답|답|答え|答案)?"
    r"[\s\])}>*_`\"'$.]*",
    re.I,
)
"""What a model copies from its instructions. It matches the empty answer too."""
REMARK = re.compile(
    r"(?:(?:in)?correct|right|wrong|not|consistent|reasonable|plausible|clear|obvious|simple|easy"
    r"|straightforward|tricky|subtle|unique|valid|verified|confirmed|the same|unchanged|a (?:bit"
    r"|little)|as (?:follows|above|expected|shown)|(?:given|shown|stated|found|obtained|based"
    r"|expected|supposed|required|asked|written|expressed|rounded|boxed|calculated|derived)"
    r"|in (?:the|\S+ form(?:at)?)|above|below|an? (?:integer|number|fraction)|one of)\b",
    re.I,
)
"""After "the answer is", words about the answer rather than the answer."""


def without_filler(text: str) -> str:
    filler = FILLER.match(text)
    return text[filler.end() :] if filler else text


def without_explanation(text: str) -> str:
    explanation = EXPLANATION.search(text, 1)
    return text[: explanation.start()] if explanation else text
