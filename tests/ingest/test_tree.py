import random

import pytest
from inputs import launch, rows, span, trace

from profdb.ingest.reader import Recording
from profdb.ingest.rollup.tree import sorting

FAMILY = "select c.name, p.name, c.depth from v_slice c left join v_slice p on p.id = c.parent_id"


def test_device_work_continues_its_launchs_stack(db, tmp_path):
    events = [
        span("model.py(3): forward", 0, 50, "python_function"),
        span("aten::mm", 5, 20),
        span("apart", 6, 1, tid=2),
    ]
    events += [*launch(1, 6, "gemm", 70, 5), span("orphan", 80, 1, "kernel", pid=0, correlation=9)]
    db.ingest(trace(tmp_path / "t.json", [*events, {"ph": "B", "name": "open", "pid": 1, "tid": 1, "ts": 30}]))
    assert {name: rest for name, *rest in rows(db, FAMILY)} == {
        "model.py(3): forward": [None, 0],
        "aten::mm": ["model.py(3): forward", 1],
        "open": ["model.py(3): forward", 1],
        "cudaLaunchKernel": ["aten::mm", 2],
        "gemm": ["cudaLaunchKernel", 3],
        "apart": [None, 0],
        "orphan": [None, 0],
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_known_tree_comes_back_across_buckets(lite, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(Recording, "SAMPLE_EVERY", 1)
    monkeypatch.setattr(sorting, "BUCKET_SLICES", 7)
    chance, events, expected, own = random.Random(seed), [], set(), {}

    def call(start, parent, depth, tid):
        name, end, inside = f"call {len(expected)}", start + chance.randrange(3), 0
        expected.add((name, parent, depth))
        for _ in range(chance.randrange(4) if depth < 6 else 0):
            length = call(end, name, depth + 1, tid) - end
            end, inside = end + length + 1, inside + length
        events.append(span(name, start, end + 1 - start, tid=tid))
        own[name] = 1000 * (end + 1 - start - inside)
        return end + 1

    for thread in range(5):
        call(0, None, 0, thread)
    chance.shuffle(events)
    lite.ingest(trace(tmp_path / "t.json", events))
    assert set(rows(lite, FAMILY)) == expected
    assert dict(rows(lite, "select name, self_ns from v_op_stat")) == own
