import pytest
from inputs import span, step, trace

import profdb


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("name", "starts"), [("early", [1, 2]), ("late", [97, 98]), ("ends", [0, 50, 99])])
def test_going_on_from_match_to_match_meets_each_once_and_wraps_around(db, tmp_path, name, starts, backwards):
    names = {0: "ends a", 1: "early", 2: "early", 50: "ends b", 97: "late", 98: "late", 99: "ends a"}
    events = [step(1, 5, 1010), *(span(names.get(n, "work"), 10 * n + 10, 5) for n in range(100))]
    run = db.ingest(trace(tmp_path / "t.json", events)).run
    met, after = [], None
    for _ in range(len(starts) + 1):
        place = db.locate(run, name=name, after=after, backwards=backwards)
        met.append(place.start_ns // 10_000 - 1)
        after = place.slice_id
    expected = starts[:: -1 if backwards else 1]
    assert (met, place.matches) == ([*expected, expected[0]], len(starts))
    with pytest.raises(profdb.NotFoundError, match="has 'absent' in its name"):
        db.locate(run, name="absent")
