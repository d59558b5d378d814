"""Traces are built, and exports parsed, with Perfetto's own package."""

import json
import zlib
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import everything, launch, problems, rows, span, step, trace, write
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as theirs
from perfetto.trace_builder.proto_builder import TraceProtoBuilder

import profdb
from profdb.ingest.files.file import zstd
from profdb.ingest.formats.perfetto import schema
from profdb.samples import pytorch

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
CLEARED, NEEDS_STATE = 1, 2
SLICES = "select name, start_ns, dur_ns from v_slice order by start_ns, depth"
TRACKS = [
    {"track_descriptor": {"uuid": 1, "process": {"pid": 10, "process_name": "trainer"}}},
    {"track_descriptor": {"uuid": 2, "parent_uuid": 1, "thread": {"pid": 10, "tid": 11, "thread_name": "main"}}},
]


def serialized(packets):
    builder = TraceProtoBuilder()
    for packet in packets:
        builder.add_packet().MergeFrom(theirs.TracePacket(**{"trusted_packet_sequence_id": 1} | packet))
    return builder.serialize()


def event(ts, kind, packet=(), /, **fields):
    return {"timestamp": ts, "track_event": {"type": kind, "track_uuid": 2} | fields, **dict(packet)}


@pytest.fixture
def load(lite, tmp_path):
    return lambda *packets: lite.ingest(write(tmp_path / "t.pftrace", serialized([*TRACKS, *packets])), run="r")


def test_our_field_numbers_and_types_are_perfettos():
    pending, seen = [(schema.TracePacket.DESCRIPTOR, theirs.TracePacket.DESCRIPTOR)], set()
    varints = {3, 4, 5, 8, 13, 14}
    for ours, real in pending:
        for field in ours.fields:
            other = real.fields_by_number[field.number]
            assert (field.name, field.is_repeated) == ({"str": "name"}.get(other.name, other.name), other.is_repeated)
            assert (
                field.type == other.type or {field.type, other.type} <= varints or {field.type, other.type} == {9, 12}
            )
            if field.message_type and other.message_type.full_name not in seen:
                seen.add(other.message_type.full_name)
                pending.append((field.message_type, other.message_type))
    assert len(seen) > 10


def test_slices_nest_by_time_and_keep_their_arguments(lite, load):
    notes = [{"name": "n", "int_value": 3}, {"name": "d", "dict_entries": [{"name": "s", "string_value": "x"}]}]
    load(
        event(150, END),
        event(100, BEGIN, name="outer", categories=["a", "b"], debug_annotations=notes),
        event(110, BEGIN, name="inner"),
        event(120, INSTANT, name="mark"),
        event(400, END, debug_annotations=[{"name": "ok", "bool_value": True}]),
        event(500, BEGIN, name="open"),
    )
    assert rows(lite, SLICES) == [("outer", 100, 300), ("inner", 110, 40), ("open", 500, None)]
    ((process, thread, category, args),) = rows(
        lite, "select process, thread, category, args from v_slice_args where name = 'outer'"
    )
    assert (process, thread, category, json.loads(args)) == (
        "trainer",
        "main",
        "a,b",
        {"n": 3, "d": {"s": "x"}, "ok": True},
    )
    assert rows(lite, "select name, ts_ns from v_instant") == [("mark", 120)]
    assert problems(lite) == {"unfinished_slice": 1}


def test_interned_names_belong_to_their_sequence_until_it_is_cleared(lite, load):
    def named(ts, sequence, name=None):
        state = {"interned_data": {"event_names": [{"iid": 1, "name": name}]}} if name else {}
        packet = state | {"trusted_packet_sequence_id": sequence, "sequence_flags": NEEDS_STATE | CLEARED * bool(name)}
        return event(ts, INSTANT, packet, name_iid=1)

    dropped = {"trusted_packet_sequence_id": 6, "previous_packet_dropped": 1}
    load(
        named(1, 5, "a"),
        named(2, 6, "b"),
        named(3, 5),
        named(4, 5, "c"),
        named(5, 6),
        dropped,
        named(6, 6),
        named(7, 5),
    )
    assert "".join(name for (name,) in rows(lite, "select name from v_instant order by ts_ns")) == "abacbc"
    assert problems(lite) == {"lost_records": 2}


def test_incremental_and_other_clocks_come_onto_the_traces(lite, load):
    own = {"clock_id": 64, "timestamp": 5, "is_incremental": True, "unit_multiplier_ns": 1000}
    clocks = [{"clock_id": 6, "timestamp": 1_000_000}, {"clock_id": 3, "timestamp": 400}, own]
    defaults = {"timestamp_clock_id": 64, "track_event_defaults": {"track_uuid": 2}}
    load(
        {"clock_snapshot": {"clocks": clocks}, "trace_packet_defaults": defaults, "sequence_flags": CLEARED},
        {"timestamp": 2, "track_event": {"type": BEGIN, "name": "delta"}},
        {"timestamp": 3, "track_event": {"type": END}},
        event(10_400, BEGIN, {"timestamp_clock_id": 3}, name="monotonic"),
        event(1_020_000, END, {"timestamp_clock_id": 6}),
        event(7, INSTANT, {"timestamp_clock_id": 5}, name="untied"),
    )
    assert rows(lite, SLICES) == [("delta", 1_002_000, 3000), ("monotonic", 1_010_000, 10_000)]
    assert problems(lite) == {"bad_event": 1}


def test_counters_and_flows(lite, load):
    counter = {"uuid": 3, "parent_uuid": 1, "name": "bytes", "counter": {"is_incremental": True, "unit_multiplier": 10}}
    load(
        {"track_descriptor": counter},
        event(1, COUNTER, track_uuid=3, counter_value=2),
        event(10, BEGIN, name="a", flow_ids=[9], extra_counter_track_uuids=[3], extra_counter_values=[3]),
        event(20, INSTANT, name="b", flow_ids=[9]),
        event(30, END),
        event(40, INSTANT, name="c", terminating_flow_ids=[9]),
    )
    assert rows(lite, "select name, ts_ns, value from v_counter order by 2") == [("bytes", 1, 20), ("bytes", 10, 50)]
    assert rows(lite, "select phase, ts_ns, flow_id from v_flow order by 2") == [
        ("s", 10, 9),
        ("t", 20, 9),
        ("f", 40, 9),
    ]


@pytest.mark.parametrize(
    ("field", "pack"), [("compressed_packets", zlib.compress), ("zstd_compressed_packets", zstd.compress)]
)
def test_compressed_packets_stand_in_their_place(lite, load, field, pack):
    inner = serialized([event(2, BEGIN, name="packed"), event(3, END)])
    load(event(1, BEGIN, name="plain"), {field: pack(inner)}, {field: b"garbage"}, event(9, END))
    assert (rows(lite, SLICES), problems(lite)) == ([("plain", 1, 8), ("packed", 2, 1)], {"bad_record": 1})


@pytest.mark.parametrize(("tail", "code"), [(b"\n\x30ab", "truncated"), (b"\xff" * 20, "bad_record")])
def test_what_stands_before_a_cut_or_damage_is_kept(lite, tmp_path, tail, code):
    lite.ingest(write(tmp_path / "no-ending", serialized([*TRACKS, event(1, BEGIN, name="a"), event(3, END)]) + tail))
    assert (rows(lite, SLICES), problems(lite)) == ([("a", 1, 2)], {code: 1})


def as_perfetto_reads_it(path):
    """Each slice's name, start and duration: an end closes the latest begin of its track."""
    packets = []
    for outer in theirs.Trace.FromString(path.read_bytes()).packet:
        assert outer.ByteSize() < 512 << 10
        packed = outer.compressed_packets
        packets += theirs.Trace.FromString(zlib.decompress(packed)).packet if packed else [outer]
    names, described, events = defaultdict(dict), set(), []
    for packet in packets:
        own = names[packet.trusted_packet_sequence_id]
        if packet.sequence_flags & CLEARED:
            own.clear()
        own |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
        described.add(packet.track_descriptor.uuid)
        if (found := packet.track_event).type in (BEGIN, END):
            assert found.track_uuid in described
            events.append((packet.timestamp, found.track_uuid, own[found.name_iid] if found.type == BEGIN else None))
    stacks, slices = defaultdict(list), Counter()
    for ts, track, name in sorted(events, key=lambda found: found[0]):
        if name is None:
            name, start = stacks[track].pop()
            slices[name, start, ts - start] += 1
        else:
            stacks[track].append((name, ts))
    return slices


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 6)), min_size=1, max_size=12))
def test_slices_that_overlap_in_any_way_are_exported_whole(make_url, tmp_path_factory, times):
    folder = tmp_path_factory.mktemp("overlap")
    with profdb.connect(make_url("sqlite")) as db:
        db.ingest(trace(folder / "t.json", [span(f"op{n}", *at) for n, at in enumerate(times)]), run="r")
        db.export("r", folder / "out.pftrace", to="perfetto")
        stored = Counter(rows(db, SLICES))
        assert as_perfetto_reads_it(folder / "out.pftrace") == stored
        db.ingest(folder / "out.pftrace", run="again")
        assert Counter(rows(db, SLICES)) == stored + stored


def round_trip(db, folder):
    db.export("r", folder / "out.pftrace", to="perfetto")
    assert db.ingest(folder / "out.pftrace", run="again").ok
    views = ("v_slice_args", "v_flow", "v_launch", "v_instant", "v_counter", "v_step_breakdown")
    return [everything(db, run, ("path", "format"), views) for run in ("r", "again")]


def test_an_export_ingests_to_the_same_events(db, tmp_path):
    for rank in (0, 1):
        job = pytorch.Job(steps=3, layers=1, rank=rank, world_size=2, memory_events=True)
        pytorch.write_trace(tmp_path / "job" / f"{rank}.json", job)
    db.ingest(tmp_path / "job", run="r")
    before, after = round_trip(db, tmp_path)
    assert before.keys() >= {"v_slice_args", "v_flow", "v_launch"}
    assert after == before


@pytest.mark.parametrize(("to", "name"), [("perfetto", "out.pftrace"), ("chrome", "out.json")])
def test_a_step_mark_is_no_range_of_the_users_after_an_export(lite, tmp_path, to, name):
    events = [e for n in (1, 2) for e in (step(n, 100 * n, 90), *launch(n, 100 * n + 1, "gemm", 100 * n + 9, 50))]
    lite.ingest(trace(tmp_path / "t.json", events), run="r")
    lite.export("r", tmp_path / name, to=to)
    lite.ingest(tmp_path / name, run="again")
    before, after = (everything(lite, run, ("path", "format"), ("v_launch", "v_step")) for run in ("r", "again"))
    assert (after, len(after["v_launch"])) == (before, 2)
    assert "ProfilerStep" not in str(after)


@pytest.mark.parametrize("path", ["chrome/kineto-ns-resolution.json.gz", "chrome/models/qwen-h100.json.gz"])
def test_a_real_trace_has_the_same_slices_times_and_flows_after_an_export(lite, corpus, tmp_path, path):
    lite.ingest(corpus / path, run="r")
    before, after = round_trip(lite, tmp_path)
    assert before["v_flow"]
    assert after == before


def test_an_end_with_a_name_closes_the_slice_of_that_name(lite, load):
    load(event(10, BEGIN, name="a"), event(20, BEGIN, name="b"), event(30, END, name="a"), event(50, END, name="b"))
    assert rows(lite, SLICES) == [("a", 10, 20), ("b", 20, 30)]


def test_rocprofs_categories_are_launches_and_kernels(lite, load):
    link = {"debug_annotations": [{"name": "corr_id", "uint_value": 5}]}
    load(
        {"track_descriptor": {"uuid": 3, "name": "COMPUTE Agent [1] QUEUE [0]"}},
        event(10, BEGIN, name="hipLaunchKernel", categories=["hip_api"], **link),
        event(20, END),
        event(30, BEGIN, name="gemm", categories=["kernel_dispatch"], track_uuid=3, **link),
        event(90, END, track_uuid=3),
    )
    launched = "select k.name, k.dur_ns, c.name from v_slice k join v_slice c on c.id = k.parent_id"
    assert rows(lite, launched) == [("gemm", 60, "hipLaunchKernel")]


def test_a_gpus_render_stages_are_kernels(lite, load):
    names = {"gpu_specifications": [{"iid": 1, "name": "stream 7"}, {"iid": 2, "name": "Memcpy"}]}
    stage = {"duration": 40, "hw_queue_iid": 1, "gpu_id": 0}
    load(
        {"interned_data": names, "sequence_flags": CLEARED},
        {"timestamp": 100, "gpu_render_stage_event": stage | {"name": "gemm"}},
        {"timestamp": 200, "gpu_render_stage_event": stage | {"stage_iid": 2}},
    )
    found = rows(lite, "select kind, name, dur_ns from v_slice order by start_ns")
    assert found == [("kernel", "gemm", 40), ("gpu_memcpy", "Memcpy", 40)]
