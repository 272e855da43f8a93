"""HotpotQA's two measures of an answer."""

import re
import string
from collections import Counter

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CLOSED_ANSWERS = {"yes", "no", "noanswer"}


def normalize(answer: str) -> str:
    """Without case, punctuation, articles and extra spaces."""
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split())


def token_f1(answer: str, gold: str) -> float:
    answer, gold = normalize(answer), normalize(gold)
    if answer != gold and {answer, gold} & _CLOSED_ANSWERS:
        return 0.0
    given, wanted = answer.split(), gold.split()
    common = (Counter(given) & Counter(wanted)).total()
    return 2 * common / (len(given) + len(wanted)) if common else 0.0
