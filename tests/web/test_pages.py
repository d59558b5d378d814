"""A run's page, its operators, and the list of runs."""

import csv
import io
import shlex
from urllib.parse import urlencode

import pytest
from inputs import HOSTILE, capture, launch, span, trace, write
from pages import downloaded, query, shown, values
from playwright.sync_api import expect
from specimens import dumped, records

import profdb
from profdb.samples import pytorch
from profdb.text import readable

TABLES = {
    "breakdown": ("breakdown", "compute_ns exposed_communication_ns idle_ns idle_for_input_ns input_wait_ns step_ns"),
    "culprits": ("idle", "total_ns step_percent"),
    "module_tree": ("modules", "host_ns device_ns"),
    "functions": ("code", "host_ns device_ns"),
    "roofline": ("roofline", "time_ns excess_ns flops_per_s"),
    "collectives": ("collectives", "time_ns size_bytes"),
    "ranks": ("cluster", "step_ns compute_ns"),
    "operators": ("search", "total_ns calls"),
}


def hold_figures_together(page, cli, db, run, tables):
    page.goto(f"/run?run={run}")
    for table in tables:
        command, columns = TABLES[table]
        printed = list(csv.DictReader(io.StringIO(cli(command, run, "--format", "csv", "--db", db.address).out)))
        saved, on_page = downloaded(page, table), shown(page, table)
        assert len(saved) >= max(len(printed), len(on_page)) and min(len(printed), len(on_page)) > 0
        for column in columns.split():
            assert [row[column] for row in saved[: len(printed)]] == [row[column] for row in printed], (table, column)
            figures = [readable(column, float(row[column])) if row[column] else "" for row in saved[: len(on_page)]]
            assert [row[column] for row in on_page] == figures, (table, column)


def test_a_page_its_csv_and_the_commands_give_the_same_figures(page, cli, filled):
    hold_figures_together(page, cli, filled, "nightly-03", TABLES)


def test_they_do_on_a_real_trace_that_waits_for_input(browse, cli, lite, corpus):
    lite.ingest(corpus / "chrome/dataloader/workers0.json.gz", run="r")
    hold_figures_together(browse(lite), cli, lite, "r", ["breakdown", "culprits", "functions", "operators"])


def test_of_64_ranks_the_straggler_and_the_damaged_come_first_and_the_rest_follow(browse, lite, tmp_path):
    for rank in range(64):
        job = pytorch.Job(steps=4, layers=1, rank=rank, world_size=64, slower={"": 2} if rank == 41 else {})
        pytorch.write_trace(tmp_path / f"rank{rank}.json", job)
    write(tmp_path / "rank57.json", (tmp_path / "rank57.json").read_bytes()[:-2000])
    lite.ingest(tmp_path, run="r", jobs=1)
    (page := browse(lite)).goto("/run?run=r")
    expect(page.locator("h1")).to_contain_text("damaged")
    expect(page.locator("section").first).to_contain_text("rank 57")
    for table in ("breakdown", "ranks", "averages"):
        assert [row["rank"] for row in shown(page, table)][:3] == ["41", "57", "0"]
        expect(page.locator(f"#{table}-pager")).to_contain_text("1 to 8 of 64")
    expect(page.locator("#steps")).to_contain_text("8 of 64 lines")
    assert sum("step:" in words for words in values(page, "heat")) == len(downloaded(page, "ranks")) == 64
    page.locator("#breakdown-pager").get_by_text("Next").click()
    expect(page.locator("#breakdown-pager")).to_contain_text("9 to 16 of 64")
    page.locator("#heat [data-words^='rank 63, step']").click()
    expect(page.locator("h1")).to_contain_text("rank 63")
    assert [row["rank"] for row in shown(page, "breakdown")] == ["63"]


def test_a_pruned_run_says_so_and_keeps_its_figures(browse, lite, tmp_path):
    lite.ingest(capture(tmp_path / "t.json"), run="r")
    lite.prune(keep_last=0)
    (page := browse(lite)).goto("/run?run=r")
    expect(page.locator("h1")).to_contain_text("pruned")
    assert shown(page, "breakdown")[0]["compute_ns"] == "100 µs"
    assert page.locator("a[href^='/timeline']").count() == 0


def test_the_first_bad_tensor_is_on_top_and_all_can_be_paged_to(browse, lite, tmp_path):
    traces = [dumped(f"op{n}", 3, [n, 9, 0, 0, n in (33, 44)], wall_time=1.6e9 + n) for n in range(45)]
    lite.ingest(write(tmp_path / "tfdbg_events.1.host.graph_execution_traces", records("DebugEvent", *traces)), run="r")
    (page := browse(lite)).goto("/run?run=r&tensors_page=1")
    assert [row["op_name"] for row in shown(page, "bad_tensors")] == ["op33", "op44"]
    page.locator("#tensors-pager").get_by_text("Next").click()
    expect(page.locator("#tensors-pager")).to_contain_text("41 to 45 of 45")
    assert len(downloaded(page, "tensors")) == 45


def test_an_ascend_run_shows_its_phases_flops_and_cpu_use_and_others_do_not(page, filled):
    page.goto("/run?run=resnet-ascend")
    assert shown(page, "averages")[0]["fp_and_bp"] == readable(
        "time_ns", filled.steps("resnet-ascend").averages[0].fp_and_bp * 1e6
    )
    page.goto("/run?run=all")
    assert "333" in [row["mflops"] for row in shown(page, "flops")]
    assert [row["mean"] for row in shown(page, "cpu")] == ["30.0%"]
    for run, count in {"all": 1, "nightly-24": 0}.items():
        page.goto(f"/run?run={run}")
        assert [page.locator(f"[data-table={name}]").count() for name in ("ipu_events", "pipeline", "tensors")] == [
            count
        ] * 3


def test_operators_are_filtered_with_their_sort_kept_paged_and_opened(page, filled):
    def stored(*where):
        return [
            readable("max_ns", row["max_ns"])
            for row in filled.search("nightly-24", where=where, sort="max_ns", ascending=True)
        ]

    page.goto("/run?run=nightly-24")
    assert len({row["kind"] for row in shown(page, "operators")}) > 1
    for _ in range(2):
        page.locator("[data-table=operators] [data-column=max_ns] a").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("max")
    page.locator("#operators-pager").get_by_text("Next").click()
    expect(page.locator("#operators-pager")).to_contain_text("16 to 30")
    assert [row["max_ns"] for row in shown(page, "operators")] == stored()[15:30]
    page.get_by_label("Name contains").fill(" softmax ")
    page.keyboard.press("Enter")
    page.wait_for_url("**softmax*")
    assert [row["max_ns"] for row in shown(page, "operators")] == stored("name~softmax")[:15] != []
    page.locator("[data-table=operators] tbody a").first.click()
    expect(page.locator("#step-chart [data-words]")).to_have_count(2 * 12)


def test_an_operators_history_is_that_of_its_kind(browse, lite, tmp_path):
    for night in range(2):
        events = [
            span("nccl:all_reduce", 0, 460 + night, "user_annotation"),
            span("nccl:all_reduce", 0, 17_000, "gpu_user_annotation", pid=0),
        ]
        lite.ingest(trace(tmp_path / f"{night}.json", [*events, span("aten::mm", 20_000, 5)]), workload="w")
    page = browse(lite)
    for kind, time in {"gpu_user_annotation": "17.0 ms", "user_annotation": "460 µs"}.items():
        page.goto(f"/operator?run=0&kind={kind}&name=nccl:all_reduce")
        assert values(page, "history-chart")[0] == f"0: {time}"
        page.get_by_role("link", name="history", exact=True).click()
        expect(page.locator("#trend [data-words]").first).to_have_attribute("data-words", f"0: {time}")


def test_every_operator_module_and_finding_leads_somewhere(page):
    page.goto("/run?run=nightly-03")
    for place in ("#findings", "[data-table=module_tree]", "[data-table=launchers]", "[data-table=roofline]"):
        for path, sign in (("/history", "#trend"), ("/timeline", "#message:not(:empty)")):
            page.locator(f"{place} a[href^='{path}']").first.click()
            expect(page.locator(sign)).to_be_visible()
            if path == "/timeline":
                expect(page.locator("#message")).to_contain_text(
                    "critical path of" if place == "#findings" else "match"
                )
            page.go_back()


def test_a_frame_of_the_flame_graph_widens_by_keyboard(page, filled):
    page.goto("/run?run=nightly-24")
    frames = filled.flame("nightly-24").frames
    assert frames[0].time_ns == pytest.approx(
        sum(phase.device_ns for phase in filled.code("nightly-24", rank=0).phases), rel=1e-3
    )
    page.locator("#flame").focus()
    for _ in range(5):
        page.keyboard.press("ArrowDown")
    expect(page.locator("#flame output")).to_contain_text(f"Block_*: {readable('time_ns', frames[4].time_ns)}")
    page.keyboard.press("Enter")
    expect(page.locator("#flame [data-words^=Block]")).to_have_attribute("width", "100.0%")


def test_runs_keep_their_form_through_an_error_and_their_choice_through_paging(browse, lite, tmp_path, monkeypatch):
    monkeypatch.setattr("profdb.web.pages.runs._PAGE", 2)
    for n in range(5):
        lite.ingest(capture(tmp_path / f"r{n}.json", job=n), workload="w", labels={"a": "1", "b": str(n % 2)})
    (page := browse(lite, refusals=True)).goto("/")
    expect(page.locator("#runs-pager")).to_contain_text("1 to 2 of 5 runs")
    page.get_by_label("r4 as the base").check()
    page.get_by_role("combobox").select_option(label="w (5)")
    page.get_by_label("Label").fill("oops")
    page.keyboard.press("Enter")
    expect(page.locator(".field:has([name=label])").get_by_role("alert")).to_contain_text("KEY=VALUE")
    expect(page.get_by_label("Label")).to_have_value("oops")
    page.get_by_label("Label").fill("a=1")
    page.locator("[name=label]").last.fill("b=0")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("button", name="Older").click()
    expect(page.locator("#runs-pager")).to_contain_text("3 to 3 of 3 runs")
    assert (query(page)["workload"], len(downloaded(page, "runs"))) == ("w", 3)
    page.get_by_label("r0 as the new run").check()
    page.get_by_role("button", name="Compare the chosen two").click()
    expect(page.locator("h1")).to_have_text("r4 → r0")


def test_an_empty_store_suggests_the_command_that_fills_it(browse, cli, tmp_path):
    with profdb.connect(tmp_path / "my runs.sqlite") as db:
        (page := browse(db)).goto("/")
        capture(tmp_path / "output" / "t.json")
        assert cli(*shlex.split(page.locator("pre").inner_text())[1:]).status == 0
        page.reload()
        expect(page.locator("#runs-pager")).to_contain_text("1 run")


@pytest.mark.parametrize(
    "address",
    ["/run?run=nightly-03", "/run?run=server", "/run?run=resnet-ascend", "/compare?base=nightly-16&new=nightly-24"],
)
def test_at_1024_pixels_nothing_is_cut_off_and_no_markup_shows(page, address):
    page.goto(address)
    assert (
        page.evaluate(
            "[document.documentElement, ...document.querySelectorAll('.scroll')].filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.firstElementChild.id)"
        )
        == []
    )
    assert [sign for sign in ("`", "<code>") if sign in page.locator("main").inner_text()] == []


@pytest.mark.parametrize(
    ("path", "given"),
    [
        ("/", {"workload": HOSTILE}),
        ("/run", {"run": f"{HOSTILE}7", "q": HOSTILE, "frame": 1}),
        ("/operator", {"run": f"{HOSTILE}7", "kind": "cpu_op", "name": HOSTILE}),
        ("/timeline", {"run": f"{HOSTILE}7", "find": HOSTILE}),
        ("/compare", {"base": f"{HOSTILE}0", "new": f"{HOSTILE}7"}),
        ("/history", {"workload": HOSTILE, "metric": HOSTILE}),
    ],
)
def test_markup_in_names_stays_text(page, path, given):
    reply = page.goto(f"{path}?{urlencode(given)}")
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    for picture in page.locator("#flame, #trend, #history-chart").all():
        picture.press("End")
        expect(picture.locator("output")).to_contain_text(HOSTILE)
    if path == "/timeline":
        expect(page.locator("#slice")).to_contain_text(HOSTILE)
    expect(page.locator("main")).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_markup_stays_text_in_the_roofline_plot(browse, lite, tmp_path):
    stated = {"hlo_category": "convolution", "flops": 10**6, "bytes_accessed": 10**4}
    lite.ingest(trace(tmp_path / "t.json", launch(1, 2, HOSTILE, 20, 50, **stated)), run="r")
    (page := browse(lite)).goto("/run?run=r")
    assert any("<img" in words for words in values(page, "roofline-plot"))
    assert page.locator("img").count() == 0
