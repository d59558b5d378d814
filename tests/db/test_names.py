"""The table of names."""

import re

import pytest
from inputs import launch, rows, span, trace

import profdb
from profdb.db.meanings import names


def test_every_entry_says_who_writes_it_and_compiles():
    for meaning, entries in names._table()["means"].items():
        assert all(who.strip() and patterns for who, patterns in entries.items()), meaning
        assert all(isinstance(pattern, re.Pattern) for pattern in names._built_in(meaning))


def test_a_users_addition_holds_in_the_roll_up_and_in_queries(lite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profdb.toml").write_text("[names]\nsynchronisation = ['^chipDrain']\nbackward = ['^grad::']")
    events = [span("grad::mm", 0, 9), *launch(1, 1, "gemm", 10, 500), span("chipDrain", 20, 495, "cuda_runtime")]
    lite.ingest(trace(tmp_path / "t.json", [*events, *launch(2, 600, "gemm", 610, 5)]), run="r")
    assert [wait.call for wait in lite.idle("r").synchronisations] == ["chipDrain"]
    assert "synchronisation" in [part.what for part in lite.critical_path("r").parts]
    assert rows(lite, "select device_ns from v_phase where phase = 'backward'") == [(500_000,)]


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ("backwards = ['x']", "no list `backwards`"),
        ("module = ['^Layer ']", "needs the groups"),
        ("input = 3", "lists"),
    ],
)
def test_a_wrong_addition_is_named(tmp_path, monkeypatch, addition, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profdb.toml").write_text(f"[names]\n{addition}")
    with pytest.raises(profdb.UsageError, match=message):
        names.Names()
