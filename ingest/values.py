"""Numbers from their digits. A double cannot hold epoch microseconds with three decimals, so none is used."""

from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException

from profdb.ingest.limits import TIME_NS

MISSING = frozenset({"n/a", "na", "-", "none", "null", "nan"})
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
    """An integer, also where it was saved as `3.0`. `1.5E+13` is refused, since a spreadsheet has cut its digits."""
    whole, _, fraction = text.partition(".")
    if fraction.strip("0") or "_" in whole or not whole.lstrip("+-").isdigit():
        raise ValueError(f"{text[:40]!r} is not a whole number")
    return scaled(int(whole), 0)
