"""Code paths, modules and phases."""

import pytest
from inputs import everything, problems, rows, span, trace, value, write
from programs import Program, training

from profdb.ingest.rollup.code import paths
from profdb.ingest.rollup.tree import sorting


def test_backward_time_goes_to_the_forward_module(db, tmp_path):
    db.ingest(training(steps=2, widths=(64, 128)).save(tmp_path / "t.json"))
    found = rows(db, "select module, phase, calls, device_ns / 1000 from v_module_stat where module like '%Block_1%'")
    assert sorted(found) == [
        ("Net_0/Block_1", "backward", None, 2 * 1600),
        ("Net_0/Block_1", "forward", 2, 2 * 890),
        *(
            row
            for name in ("Linear_2", "Linear_3")
            for row in ((f"Net_0/Block_1/{name}", "backward", None, 1600), (f"Net_0/Block_1/{name}", "forward", 2, 800))
        ),
    ]
    phases = dict(rows(db, "select phase, device_ns / 1000 from v_phase where step = 1 and device_ns > 0"))
    assert phases == {"forward": 1380, "backward": 2400, "optimizer": 30}
    assert rows(db, "select distinct file, line from v_module_stat where module_class = 'Block'") == [("model.py", 20)]


def test_device_time_climbs_to_the_users_function_and_two_forwards_stay_apart(db, tmp_path):
    db.ingest(training(widths=(64,), prefix="/opt/env/lib/python3.12/site-packages/shop/").save(tmp_path / "t.json"))
    found = [(each.function, each.file, each.line, each.device_ns) for each in db.code("latest").functions]
    assert found == [
        ("forward", "shop/model.py", 20, 1_290_000),
        ("train_step", "shop/train.py", 5, 10_000),
        ("forward", "shop/model.py", 40, 0),
        (None, None, None, 0),
    ]


def test_modules_sum_like_instances_unless_asked(db, tmp_path):
    db.ingest(training().save(tmp_path / "t.json"))
    found = [(each.module, each.instances, each.calls, each.device_ns) for each in db.modules("latest").modules]
    assert found == [
        ("Net_0", 1, 1, 3_870_000),
        ("Net_0/Block_*", 3, 3, 3_870_000),
        ("Net_0/Block_*/Linear_*", 6, 6, 3_600_000),
    ]
    assert len(db.modules("latest", instances=True, depth=2).modules) == 4


@pytest.mark.parametrize("on_the_node_alone", [False, True])
def test_a_recomputed_module_is_the_same_module(lite, tmp_path, on_the_node_alone):
    program = Program()
    with program.module("Net_0", 1), program.module("Linear_0"):
        outer = program.op("CheckpointFunction", 10, trains=True)
    with program.backward("CheckpointFunctionBackward", outer):
        program.sequence = 0
        with program.module("Linear_0"):
            inner = program.op("aten::mm", 20, trains=True)
        with program.backward("MmBackward0", inner):
            program.op("aten::mm", 40)
    for event in program.events if on_the_node_alone else ():
        if event["name"].startswith("autograd::"):
            event["args"]["Sequence number"] = -1
    lite.ingest(program.save(tmp_path / "t.json"))
    found = rows(lite, "select module, phase, device_ns from v_module_stat where module_class = 'Linear'")
    assert sorted(found) == [
        ("Net_0/Linear_0", *row) for row in (("backward", 40_000), ("forward", 10_000), ("recompute", 20_000))
    ]


def test_without_stacks_ranges_are_modules_and_without_those_the_option_is_named(lite, tmp_path):
    program = Program(stacks=False)
    program.op("aten::mm", 5)
    lite.ingest(program.save(tmp_path / "a.json"))
    found = lite.modules("latest")
    assert ([each.operator for each in found.operators], found.modules) == (["aten::mm"], [])
    assert "with_stack=True" in found.notes[0]
    with program.call("encoder", "user_annotation"):
        program.op("aten::mm", 7)
    lite.ingest(program.save(tmp_path / "b.json"))
    assert [(each.module, each.device_ns) for each in lite.modules("latest").modules] == [("encoder", 7000)]


@pytest.mark.parametrize(
    ("name", "args", "module", "module_class", "phase"),
    [
        ("Default/net-Net/fc-Dense/MatMul-op3", {}, "net-Net/fc-Dense", "Dense", "forward"),
        ("Gradients/Default/net-Net/fc-Dense/gradMatMul/MatMul-op9", {}, "net-Net/fc-Dense", "Dense", "backward"),
        (
            "fusion.1",
            {"hlo_op": "f", "name": "jit(step)/transpose(jvp(Net))/Dense_0/dot"},
            "step/Net/Dense_0",
            "Dense",
            "backward",
        ),
        ("gemm", {"tf_op": "gradient_tape/model/dense/MatMul:MatMul"}, "model/dense", "dense", "backward"),
    ],
)
def test_scopes_in_names_are_modules(lite, tmp_path, name, args, module, module_class, phase):
    lite.ingest(trace(tmp_path / "t.json", [span(name, 0, 5, "kernel", **args)]))
    found = rows(lite, "select module, module_class, phase, device_ns from v_module_stat order by length(module) desc")
    assert found[0] == (module, module_class, phase, 5000)


def test_a_stack_in_an_operators_arguments_names_the_function(lite, tmp_path):
    stack = "torch/nn/functional.py(9): linear;net.py(31): forward;run.py(4): <module>"
    lite.ingest(trace(tmp_path / "t.json", [span("aten::mm", 0, 5, **{"Call stack": stack})]))
    assert rows(lite, "select function, file, line from v_code_path where kind = 'operator'") == [
        ("forward", "net.py", 31)
    ]


def test_the_user_says_which_files_are_libraries(lite, tmp_path, monkeypatch):
    config = "[names]\nlibrary_files = ['^helpers/']\nown_files = ['^code.py']"
    monkeypatch.setenv("PROFDB_CONFIG", str(write(tmp_path / "profdb.toml", config)))
    program = Program()
    with program.function("mine", "code.py"), program.function("theirs", "helpers/util.py"):
        program.op("aten::mm", 5)
    lite.ingest(program.save(tmp_path / "t.json"))
    assert value(lite, "select function from v_code_path where kind = 'kernel'") == "mine"


def test_recursion_is_folded_and_a_deep_stack_is_cut_without_losing_time(lite, tmp_path):
    def nested(name):
        frames = [span(f"a.py(1): {name(n)}", n, 6000 - 2 * n, "python_function") for n in range(2000)]
        return [*frames, span("aten::mm", 2500, 5)]

    lite.ingest(trace(tmp_path / "a.json", nested(lambda n: f"f{n % 2}")), run="recursive")
    assert rows(lite, "select name, calls from v_code_path where depth > 0 order by depth") == [
        ("f0", 1000),
        ("f1", 1000),
        ("aten::mm", 1),
    ]
    assert "paths_cut" not in problems(lite)
    lite.ingest(trace(tmp_path / "b.json", nested(lambda n: f"f{n}")), run="deep")
    assert rows(lite, "select max(depth), sum(host_ns) from v_code_path where run = 'deep'") == [
        (paths.MOST_DEPTH, 6_000_000)
    ]
    assert problems(lite)["paths_cut"] == 1


def test_the_sums_do_not_depend_on_where_the_buckets_are_cut(lite, tmp_path, monkeypatch):
    path = training(steps=40, lengths=(128, 96, 200)).save(tmp_path / "t.json")
    lite.ingest(path, run="whole", jobs=1)
    monkeypatch.setattr(sorting, "BUCKET_SLICES", 512)
    lite.ingest(path, run="cut", jobs=1)
    views = ("v_module_stat", "v_phase", "v_code_path", "v_idle", "v_op_cost")
    whole, cut = (everything(lite, run, views=views) for run in ("whole", "cut"))
    assert whole == cut
    assert set(whole) == set(views)
    assert value(lite, "select count(distinct digest) from work") == 1


def test_folded_stacks_hold_all_time_and_keep_names_on_their_line(db, tmp_path):
    program = Program()
    with program.function("f"):
        program.op("a;b\nc", 7, kernel="k")
    db.ingest(program.save(tmp_path / "t.json"))
    db.prune(keep_last=0)
    db.export("latest", tmp_path / "out", to="folded")
    assert (tmp_path / "out").read_text().splitlines() == [
        "device;f (model.py:10);a b c;k 7000",
        "host;f (model.py:10) 2000",
        "host;f (model.py:10);a b c 4000",
    ]


def test_numbered_step_ranges_make_no_paths_of_their_own(lite, tmp_path):
    program = Program()
    for number in range(5):
        with program.call(f"Iteration {number}", "user_annotation"):
            program.op("aten::mm", 5)
    lite.ingest(program.save(tmp_path / "t.json"))
    assert rows(lite, "select calls, step_calls from v_code_path where kind = 'operator'") == [(5, 1)]
