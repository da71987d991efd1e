"""The unit that an answer states. Two stated units must agree, and none is converted.

A quantity is spelled "5 km", or "2\\pi\\text{ km}" where its value is a formula. What is only
counted, such as apples, has no unit.
"""

import re
from functools import lru_cache

# A unit's name, then its other symbols, then after the colon its words, in any case or number.
_TABLE = """
m : meter metre mètre metro метр метра метров 미터 メートル 米
km Km KM kms : kilometer kilometre kilomètre kilómetro км 킬로미터 キロメートル 千米 公里
cm CM cms : centimeter centimetre centimètre centímetro zentimeter см 센티미터 センチ 厘米
mm : millimeter millimetre мм 밀리미터 毫米
dm : decimeter decimetre 分米
μm um : micrometer micrometre micron
nm : nanometer nanometre
Å : angstrom
in : inch inches
ft : foot feet
yd yds : yard
mi : mile meile meilen milla 마일 マイル 英里
acre : acre
ha : hectare
g : gram gramme gramm gramo 그램 グラム 克
kg Kg KG kgs : kilogram kilogramme kilogramm kilo кг 킬로그램 キログラム 千克 公斤
mg : milligram
μg mcg : microgram
ton : ton tonne 톤 吨
lb lbs :
oz : ounce
L l : liter litre litro 리터 リットル 升
mL ml : milliliter millilitre 毫升
gal : gallon
qt : quart
pint : pint
cup : cup
tbsp : tablespoon
tsp : teaspoon
s : second sec sekunde sekunden seconde segundo секунд 초 秒
ms : millisecond
μs : microsecond
ns : nanosecond
min : minute min minuten minuto минут минуты 분 分钟 分間
h : hour hr stunde stunden heure hora час часа часов 시간 時間 小时
days : day tag tage jour día день дня дней 天 日間
weeks : week wk woche wochen semaine semana 週間 주일
months : month monat monate mois meses 개월 か月 ヶ月 个月
years : year yr jahr jahre año год года лет 년 年
USD : dollar usd dólar dólares доллар долларов 달러 ドル 美元
cents : cent penny pennies centavo 센트 セント 美分
EUR : euro eur евро 유로 ユーロ 欧元
GBP : gbp
pence : pence
pounds : pound 파운드
JPY : yen jpy 円 日元
CNY : yuan cny rmb 元
¥ :
KRW : krw 원
INR Rs : rupee inr
°C : celsius centigrade
°F : fahrenheit
K : kelvin
degrees ° : degree deg grad grado degré 도 度
rad : radian
J : joule
kJ : kilojoule
MJ : megajoule
cal : calorie
kcal : kilocalorie
eV : electronvolt
keV :
MeV :
GeV :
Wh :
kWh :
W : watt
mW : milliwatt
kW : kilowatt
MW : megawatt
N : newton
kN : kilonewton
Pa : pascal
kPa : kilopascal
MPa : megapascal
atm : atmosphere
psi :
mmHg :
V : volt
mV : millivolt
kV : kilovolt
A : amp ampere
mA : milliamp milliampere
Ω : ohm
kΩ : kilohm
Hz : hertz
kHz : kilohertz
MHz : megahertz
GHz : gigahertz
mol : mole
mmol : millimole
bits : bit
bytes : byte
KB kB : kilobyte
MB : megabyte
GB : gigabyte
TB : terabyte
mi/h : mph
km/h : kph kmh kmph
"""
_ROWS = [[side.split() for side in row.split(":")] for row in _TABLE.strip().splitlines()]
_SYMBOLS = {symbol: symbols[0] for symbols, _ in _ROWS for symbol in symbols}
_WORDS = {word: symbols[0] for symbols, words in _ROWS for word in words}
_EITHER = {"degrees": ("°C", "°F", "K"), "pounds": ("lb", "GBP"), "¥": ("JPY", "CNY")}
_MONEY = ("USD", "cents", "EUR", "GBP", "pence", "pounds", "JPY", "CNY", "¥", "KRW", "INR")
_PERIODS = ("days", "weeks", "months", "years")

_UNSPACED = sorted((word for word in _WORDS if word[0] >= "\u3000"), key=len, reverse=True)
_FACTOR = re.compile(
    r"(?P<joint> ?/ ?| per | an? (?=hour|day|week|month|year)| ?[·⋅*] ?|[ -]?)"
    r"(?:(?P<before>(?i:square|sq\.?|cubic|cu\.?)) ?|(?P<cjk>平方|제곱|立方|세제곱))?"
    rf"(?P<name>{'|'.join(_UNSPACED)}|°[CF]\b|[°¥]|[^\W\d_\u3000-\uffff]+(?!['’]|-[a-z]{{2}}))"
    r"(?: ?\^ ?[{(]? ?(?P<power>-?[1-4]) ?[})]?|(?P<digit>[23])\b| (?P<after>squared|cubed))?"
)
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?:°|\b[Dd]eg(?:rees?)?\b) ?(?:C|(?i:celsius|centigrade))\b", "°C"),
        (r"(?:°|\b[Dd]eg(?:rees?)?\b) ?(?:F|(?i:fahrenheit))\b", "°F"),
        (r"^ ?([CF])\b", r"°\1"),
        (r"\\mu ?", "μ"),
        (r"\\Omega", "Ω"),
        (r"\\cdot", "·"),
        (r"\\frac ?\{([^{}]+)\} ?\{([^{}]+)\}", r"\1/\2"),
        (r"\bcc\b", "cm^3"),
        (r"\b(?:US|U\.S\.) (?=dollar)", ""),
        (r"\bkilowatt[ -]hours?", "kWh"),
        (r"\bpounds? sterling", "GBP"),
    ]
]
_PLAIN_NUMBER = r"-?\d[\d./]*"
_QUANTITY = re.compile(rf"({_PLAIN_NUMBER}) ([^\s\d]\S*)|(.+)\\text\{{ (\S+)\}}")


def unit_at(text: str, start: int) -> tuple[str, int] | None:
    """Return the unit at `start` in undecorated text, and how many characters follow it."""
    rest = text[start : start + 60]
    for pattern, replacement in _RESPELLINGS:
        rest = pattern.sub(replacement, rest)
    above: list[str] = []
    below: list[str] = []
    at = 0
    while (factor := _FACTOR.match(rest, at)) and (name := _name(factor)):
        joint, power = factor["joint"].strip(" -"), _power(factor)
        is_word = name != factor["name"] or name in _MONEY + _PERIODS  # N m is a product
        is_next_word = at and not joint and power > 0 and is_word
        if is_next_word or (not at and joint):
            break
        divides = power < 0 or joint in ("/", "per", "a", "an") or bool(below)
        (below if divides else above).append(name if abs(power) == 1 else f"{name}^{abs(power)}")
        at = factor.end()
    if not above:
        return None
    return "/".join(["·".join(sorted(above)), *sorted(below)]), len(text[start + 60 :] + rest[at:])


def _name(factor: re.Match[str]) -> str | None:
    word, following = factor["name"], factor.string[factor.end() :]
    if word in ("in", "A") and re.match(r" \w", following):  # "5 in total"
        return None
    lower = word.casefold()
    return _SYMBOLS.get(word) or _WORDS.get(lower) or _WORDS.get(lower.removesuffix("s"))


def _power(factor: re.Match[str]) -> int:
    if word := factor["before"] or factor["after"] or factor["cjk"]:
        return 2 if word.lower().startswith(("sq", "平", "제")) else 3
    return int(factor["power"] or factor["digit"] or 1)


def units_agree(first: str | None, second: str | None) -> bool:
    """Whether two units may be the same. A unit that is not stated agrees with any."""
    if not first or not second or first == second:
        return True
    return _includes(first, second) or _includes(second, first)


def _includes(vague: str, exact: str) -> bool:
    """Whether `vague` may be short for `exact`: degrees for °C, dollars for dollars an hour."""
    (amount, _, per), (exact_amount, _, exact_per) = vague.partition("/"), exact.partition("/")
    is_implied = not per and (exact_per in _PERIODS or exact_amount in _MONEY)
    return exact_amount in (amount, *_EITHER.get(amount, ())) and (per == exact_per or is_implied)


def with_unit(value: str, unit: str | None) -> str:
    if not unit:
        return value
    return f"{value} {unit}" if re.fullmatch(_PLAIN_NUMBER, value) else rf"{value}\text{{ {unit}}}"


@lru_cache(maxsize=16384)
def split_unit(answer: str) -> tuple[str, str | None]:
    """Split what `with_unit` spelled into its value and unit. Any other answer has no unit."""
    if " " in answer and (found := _QUANTITY.fullmatch(answer)):
        value, unit = found[1] or found[3], found[2] or found[4]
        if unit_at(unit, 0) == (unit, 0):
            return value, unit
    return answer, None
