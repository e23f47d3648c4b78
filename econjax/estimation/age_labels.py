"""Ages and age groups, as people and statistical offices write them."""

import math
import numbers
import re
from typing import Any

_AGE = r"(\d+)(?:[.,]0*)?"
_FORMS = [
    (_AGE, lambda age: (age, age)),
    (rf"{_AGE} ?(?:-+|\u2013|\u2014|to) ?{_AGE}", lambda first, last: (first, last)),
    (rf"{_AGE} ?(?:\+|plus|(?:and|or|&) (?:over|older|above|more|up))", lambda first: (first, math.inf)),
    (rf"(?:>=|\u2265) ?{_AGE}", lambda first: (first, math.inf)),
    (rf"(?:>|over|above) ?{_AGE}", lambda age: (age + 1, math.inf)),
    (rf"(?:<|under|below|less than) ?{_AGE}", lambda age: (-math.inf, age - 1)),
    (rf"(?:<=|\u2264) ?{_AGE}", lambda last: (-math.inf, last)),
]


def age_span(label: Any) -> tuple[float, float] | None:
    """The first and last whole age that a label covers, infinite if open, or None if it is no age.

    >>> [age_span(label) for label in (40, "(40,45]", "25-34", "110+", "All")]
    [(40, 40), (41, 45), (25, 34), (110, inf), None]
    """
    if isinstance(label, numbers.Real):
        return (int(float(label)),) * 2 if float(label).is_integer() else None
    text = " ".join(re.sub(r"\b(?:aged?|ages|years?|old)\b", "", str(label).lower()).split())
    if interval := re.fullmatch(r"([(\[]) ?(-inf|[\d.]+) ?[,;] ?(inf|[\d.]+) ?([)\]])", text):
        opening, low, high, closing = interval.groups()
        return _inner_age(float(low), opening == "(", 1), _inner_age(float(high), closing == ")", -1)
    for pattern, span in _FORMS:
        if match := re.fullmatch(pattern, text):
            return span(*map(int, match.groups()))  # type: ignore[operator]
    return None


def span_label(span: tuple[float, float]) -> str:
    """The shortest label that `age_span` reads back as `span`."""
    first, last = span
    if math.isinf(first):
        return f"<={last:g}"
    return f"{first:g}" + ("+" if math.isinf(last) else f"-{last:g}" if last != first else "")


def _inner_age(end: float, is_open: bool, inward: int) -> float:
    if math.isinf(end):
        return end
    return inward * (math.floor(inward * end) + 1 if is_open else math.ceil(inward * end))
