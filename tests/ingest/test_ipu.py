import pytest
from inputs import problems, rows, write
from specimens import NEW_IPU, OLD_IPU, records

from profdb import ipu


def summary(step, *events):
    return {"step": step, "summary": {"value": [{"tag": "ipu_trace", "tensor": {"dtype": 7, "string_val": events}}]}}


def test_functions_over_serialized_events_need_no_database():
    assert ipu.event_types(OLD_IPU)[:3] == ["COMPILE_BEGIN", "COMPILE_END", "COMPILE_END"]
    assert len(ipu.events(OLD_IPU)) == 8
    assert len(ipu.execute_events(OLD_IPU)) == 2
    assert ipu.execute_reports(OLD_IPU)[0] == ("m", "ran")
    assert [name for _, name in ipu.io_events(OLD_IPU)] == ["x", "y"]
    assert "compiled" in ipu.readable_log(OLD_IPU)
    assert "compiled" in ipu.plain_text(OLD_IPU)


def test_the_summary_counts_compilations_and_bytes(db):
    db.ingest_ipu_events(OLD_IPU, run="r", step=1)
    found = db.ipu("r")
    assert (found.compilations, found.compile_ns, found.recompiled) == (2, 2_000_000, ["m"])
    assert (found.to_device_bytes, found.to_host_bytes) == (72, 0)
    assert db.ipu_records("r") == OLD_IPU
    assert "recompilation" in [finding.code for finding in db.diagnose("r")]


def test_the_newer_wire_layout_gives_the_same_facts(lite):
    lite.ingest_ipu_events(NEW_IPU, run="r")
    assert rows(lite, "select type, module, dur_ns, report from v_ipu_event order by seq") == [
        ("COMPILE_END", "m", 1_500_000, None),
        ("EXECUTE", "m", None, None),
    ]


@pytest.mark.parametrize("damage", ["cut", "checksum"])
def test_damage_keeps_the_records_before_it_and_says_where(db, tmp_path, damage):
    first, second = (records("Event", summary(step, *NEW_IPU)) for step in (1, 2))
    broken = second[:-9] if damage == "cut" else second[:20] + b"\xff" + second[21:]
    db.ingest(write(tmp_path / "events.out.tfevents.1.host", first + broken), run="r")
    assert rows(db, "select step, count(*) from v_ipu_event group by step") == [(1, 2)]
    assert list(problems(db)) == ["truncated" if damage == "cut" else "bad_record"]
    assert f"byte {len(first)}" in rows(db, "select message from v_problem")[0][0]
