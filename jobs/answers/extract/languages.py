"""How to say "the answer is" in the languages of MGSM and MMMLU. To add one, add a line.

English, Korean, Japanese and Chinese have richer rules in `markers`.
"""

import re
from typing import NamedTuple


class Phrase(NamedTuple):
    """Lower-case words, with `|` between them."""

    answer: str
    qualifiers: str
    """What may follow the noun: final, correct, therefore."""
    verbs: str
    groups_with_points: bool = False
    """Whether 1.200 is twelve hundred."""


PHRASES = {
    "Arabic": Phrase("إجابة|اجابة|جواب", "النهائية|الصحيحة|النهائي|الصحيح", "هي|هو"),
    "Bengali": Phrase("উত্তর", "টি", "হলো|হল|হবে|হচ্ছে"),
    "French": Phrase("réponse", "finale|correcte|exacte|donc", "est|serait|sera"),
    "German": Phrase("antwort", "also|daher|somit", "lautet|ist|wäre", True),
    "Hindi": Phrase("उत्तर|जवाब", "विकल्प", "है|होगा"),
    "Indonesian": Phrase(
        "jawaban", "nya|akhirnya|akhir|yang|paling|benar|tepat", "adalah|ialah", True
    ),
    "Italian": Phrase("risposta", "finale|corretta|giusta|esatta|quindi", "è|sarebbe", True),
    "Portuguese": Phrase("resposta", "final|correta|certa|portanto", "é|seria|será", True),
    "Russian": Phrase("ответ", "таков", "будет|равен|это"),
    "Spanish": Phrase("respuesta", "final|correcta|entonces", "es|sería|será", True),
    "Swahili": Phrase("jibu", "sahihi|la mwisho", "ni"),
    "Telugu": Phrase("సమాధానం|జవాబు", "ఎంపిక", "అనేది"),
    "Thai": Phrase("คำตอบ", "สุดท้าย|ที่ถูกต้อง", "คือ|ก็คือ"),
    "Yoruba": Phrase("ìdáhùn|idahun", "tó tọ́|to pe|ikẹhin", "ni|jẹ́|jẹ"),
}

GROUPS_WITH_POINTS = re.compile(
    r"\b(?:der|und|ein|eine[mnr]?|ist|für|kostet|sie|viele?|[Ww]ie"  # German
    r"|los|las|el|una|por|cada|tiene|[Cc]uánt[oa]s?"  # Spanish
    r"|uma?|não|tem|para|che|della|ogni|sono|[Qq]uant[oaie]s?"  # Portuguese and Italian
    r"|yang|dan|untuk|setiap|[Bb]erapa)\b"  # Indonesian
)
"""Common words of the languages in which 1.200 is twelve hundred."""
