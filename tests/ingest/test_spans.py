"""The operations on whole texts, against plain Python."""

import re
from decimal import ROUND_HALF_UP, Decimal
from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from profdb.db import bits, figures
from profdb.ingest import digits, spans

CELLS = st.sampled_from([b"a", b"b", b"ab", b"a" * 8, b"a" * 9, b"c" * 70, b"d" * 511, b"d" * 600, b"d" * 599 + b"e"])
TABLES = st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[CELLS] * width), min_size=1, max_size=12))


def laid_out(table):
    """A text with something between the cells, and where they are."""
    text = b"".join(cell + b"??" for record in table for cell in record) + b" " * spans.LONGEST_COMPARED
    sizes = np.array([list(map(len, record)) for record in table])
    starts = (np.cumsum(sizes + 2) - sizes.ravel() - 2).reshape(sizes.shape)
    return np.frombuffer(text, np.uint8), starts.T.copy(), sizes.T.copy()


@given(TABLES)
def test_spans_are_joined_record_by_record(table):
    assert spans.joined(*laid_out(table)).tobytes() == b"".join(map(b"".join, table))


@given(TABLES)
def test_a_record_is_represented_only_by_an_equal_one(table):
    for number, (record, found) in enumerate(zip(table, spans.representatives(*laid_out(table)), strict=True)):
        assert found in (number, table.index(record))


def test_equal_records_share_a_representative():
    table = [(b"a", b"bc"), (b"ab", b"c"), (b"a", b"bc"), (b"ab", b"c")]
    assert spans.representatives(*laid_out(table)).tolist() == [0, 1, 0, 1]


def test_records_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(spans, "_SLOT_BITS", 1)
    assert spans.representatives(*laid_out([(b"%d" % n,) for n in range(9)])).tolist() == list(range(9))


@given(TABLES, CELLS)
def test_equal_spans_are_found(table, wanted):
    text, starts, sizes = laid_out(table)
    found = spans.equal_to(text, starts[0], sizes[0], wanted[:512])
    assert found.tolist() == [number for number, record in enumerate(table) if record[0] == wanted[:512]]


@given(st.lists(st.booleans(), min_size=60, max_size=200))
def test_bits_are_carried_from_word_to_word(marks):
    packed = bits.bits_of(np.array(marks))
    assert bits.count(packed) == sum(marks)
    assert bits.mask_of(bits.after(packed))[: len(marks) + 1].tolist() == [False, *marks]
    assert bits.mask_of(bits.after_odd(packed))[: len(marks)].tolist() == [n % 2 == 1 for n in accumulate(marks)]


@given(st.integers(0, 40), st.lists(st.sampled_from([*"0017..,,,-eN/A", "N/A", "N/A,", "0.5,"]), max_size=8))
def test_plain_figures_are_told_from_all_others(before, parts):
    text = "1," * before + "".join(parts) + ","
    assert figures.are_plain(text.encode()) == bool(re.fullmatch(r"((N/A|(0|[1-9]\d*)(\.\d+)?),)+", text))


@given(st.lists(st.tuples(st.integers(0, 2 * 10**15), st.text("0459", max_size=12)), min_size=1, max_size=5))
def test_times_are_read_to_the_nanosecond(numbers):
    cells = [f"{whole}.{fraction}".rstrip(".") for whole, fraction in numbers]
    text = bytearray(",".join(cells).encode() + b" " * digits.PADDING)
    sizes = np.array(list(map(len, cells)))
    ends = np.cumsum(sizes + 1) - 1
    found = digits.numbers_at(np.frombuffer(text, np.uint8), digits.words_of(text), ends - sizes, np.True_, 3)
    rounded = [int((Decimal(cell) * 1000).quantize(1, ROUND_HALF_UP)) for cell in cells]
    assert [column.tolist() for column in found] == [rounded, ends.tolist(), [True] * len(cells)]
