"""Format 1 kept a source's counters as one list of decimal numbers, two characters to a byte, cut into rows.

A kernel's `figures` held where its part of the list starts and how long it is. That number tells kernels apart, so it
goes on as their `counter_row`, and no slice has to be written.
"""

import sqlalchemy as sa

_SIZES = 1 << 16
_ROW_CHARACTERS = 7680
_MEANINGS = {"dd": "0,0,0,0,", "e": ".", "c": ",", "d": "-", "a": "e", "f": "N", "b": ""}
_COUNTER = sa.table("kernel_counter", *map(sa.column, ("source_id", "counter_row", "counter_id", "value")))
_KERNELS = sa.text(
    "SELECT counter_row FROM slice WHERE source_id = :source AND counter_row IS NOT NULL ORDER BY counter_row"
)
_PACKED = sa.text("SELECT figures FROM figure_row WHERE source_id = :source AND seq = :row")


def unpack(connection: sa.Connection) -> None:
    connection.execute(sa.text("INSERT INTO counter_name SELECT source_id, seq, name FROM figure_name"))
    counts = connection.execute(sa.text("SELECT source_id, count(*) FROM figure_name GROUP BY 1")).all()
    for source_id, count in counts:
        by_row: dict[int, list[int]] = {}
        for place in connection.execute(_KERNELS, {"source": source_id}).scalars():
            by_row.setdefault(place // _SIZES // _ROW_CHARACTERS, []).append(place)
        for row, places in by_row.items():
            digits = bytes(connection.execute(_PACKED, {"source": source_id, "row": row}).scalar_one()).hex()
            rows = [
                {"source_id": source_id, "counter_row": place, "counter_id": number, "value": value}
                for place in places
                for number, value in zip(range(count), _values(digits, place), strict=True)
            ]
            connection.execute(_COUNTER.insert(), rows)


def _values(digits: str, place: int) -> list[float | None]:
    start = place // _SIZES % _ROW_CHARACTERS
    text = digits[start : start + place % _SIZES]
    for digit, meaning in _MEANINGS.items():
        text = text.replace(digit, meaning)
    return [None if cell == "N" else float(cell) for cell in text.split(",")]
