"""Numbers from their digits. A double cannot hold epoch microseconds with three decimals, so none is used."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException

from profdb.ingest.files.limits import TIME_NS

MISSING = frozenset({"n/a", "na", "-", "none", "null", "nan"})
_SHOWN_IN_FULL = 11
"""A spreadsheet shows integers of so many digits as they are."""
_EXPONENT_FORM = re.compile(r"-?[0-9](?:[.,]([0-9]{1,40}))?[eE]\+?([0-9]{1,2})")
_DIGITS = re.compile(r"-?[0-9]{1,19}")
_CONTEXT = Context(prec=60, rounding=ROUND_HALF_UP)


def scaled(number: str | int | float | Decimal, power: int, limit: int = TIME_NS) -> int:
    """The number times 10**power, rounded to the nearest integer. Raises ValueError if it is none, or too large."""
    if isinstance(number, int):
        result: int = number * 10**power
    else:
        try:
            exact = Decimal(repr(number) if isinstance(number, float) else number)
            if not exact.is_finite() or (exact and exact.adjusted() > 40):
                raise ValueError(f"{str(number)[:40]} is out of range")
            result = int(exact.scaleb(power, _CONTEXT).to_integral_value(context=_CONTEXT))
        except DecimalException:
            raise ValueError(f"{str(number)[:40]!r} is not a number") from None
    if abs(result) > limit:
        raise ValueError(f"{str(number)[:40]} is out of range")
    return result


def whole_number(text: str) -> int:
    """An integer, also where it was saved as `3.0` or `1.2E+01`. `1.5E+13` is refused, since it has lost digits."""
    if _EXPONENT_FORM.fullmatch(text) and "," not in text:
        exact = Decimal(text)
        if exact.adjusted() < max(len(exact.as_tuple().digits), _SHOWN_IN_FULL):
            text = f"{exact:f}"
    whole, _, fraction = text.partition(".")
    if fraction.strip("0") or "_" in whole or not whole.lstrip("+-").isdigit():
        raise ValueError(f"{text[:40]!r} is not a whole number")
    return scaled(int(whole), 0)


def is_cut(text: str) -> bool:
    """Whether a spreadsheet has saved a long number as it shows it, such as 1.79E+15."""
    match = _EXPONENT_FORM.fullmatch(text)
    return bool(match and len(match[1] or "") < min(int(match[2]), 12) and int(match[2]) >= _SHOWN_IN_FULL)


def json_integer(value: object) -> int | None:
    """A 64-bit integer of a JSON file, also where another program has saved it as `3.0` or `"3"`."""
    if (isinstance(value, str) and _DIGITS.fullmatch(value)) or (
        isinstance(value, Decimal) and value == value.to_integral_value()
    ):
        value = int(value)
    return value if type(value) is int and abs(value) < 2**63 else None
