"""Writes the Grafana dashboards in dashboards/json: make generate."""

import json
import tomllib
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "dashboards" / "json"
SOURCE = {"uid": "profdb"}
WORKLOAD, RUN, BASE = (f"${{{name}:sqlstring}}" for name in ("workload", "run", "base"))
OF_RANK = f"run = {RUN} AND rank::text = ${{rank:sqlstring}}"
OF_WORKLOAD = f"coalesce(workload, '(none)') = {WORKLOAD} AND $__timeFilter(started_at)"
OF_PAIR = f"base_run = {BASE} AND run = {RUN}"
RUNS = f"SELECT run FROM v_run WHERE coalesce(workload, '(none)') = {WORKLOAD} ORDER BY started_at DESC"
_DEVICES = tomllib.loads((Path(__file__).parents[1] / "queries/analyses/devices.toml").read_text())["devices"]
_PEAKS = sorted({peak for device in _DEVICES for peak in device["tflops"].values()}, reverse=True)
VARIABLES = {
    "workload": "SELECT DISTINCT coalesce(workload, '(none)') FROM v_run ORDER BY 1",
    "run": RUNS,
    "base": RUNS,
    "rank": f"SELECT rank::text FROM v_rank r WHERE run = {RUN} ORDER BY r.rank",
    "operator": f"SELECT op_key FROM v_op_history WHERE {OF_WORKLOAD} GROUP BY 1 ORDER BY sum(self_ns) DESC NULLS LAST",
    "peak_tflops": f"SELECT unnest(ARRAY{_PEAKS})::text",
}
_RECENT = (
    "WITH h AS (SELECT workload, run, started_at, step_ns, "
    "row_number() OVER (PARTITION BY workload ORDER BY started_at DESC) AS age FROM v_history "
    "WHERE workload IS NOT NULL AND step_ns > 0 AND NOT excluded AND $__timeFilter(started_at))"
)
_MOVING = "(dur_ns - coalesce(wait_ns, 0))"
_PARTS = ", ".join(
    f"avg({name}_ns) AS {name}_ns" for name in ("step", "compute", "exposed_communication", "memory", "idle", "input")
)

# Each has its variables, and its panels as title, type and query.
DASHBOARDS = {
    "overview": (
        [],
        [
            (
                "Each workload's latest step, against the median of the ten runs before",
                "table",
                f"{_RECENT} SELECT l.workload, l.run, l.started_at, l.step_ns, "
                "100 * (l.step_ns / percentile_cont(0.5) WITHIN GROUP (ORDER BY e.step_ns) - 1) AS change_percent "
                "FROM h l LEFT JOIN h e ON e.workload = l.workload AND e.age BETWEEN 2 AND 11 WHERE l.age = 1 "
                "GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC NULLS LAST",
            ),
            (
                "Step time, in percent of each workload's first",
                "timeseries",
                f"{_RECENT} SELECT started_at AS time, workload AS metric, 100 * step_ns / first_value(step_ns) "
                "OVER (PARTITION BY workload ORDER BY started_at) AS percent FROM h ORDER BY 1",
            ),
            (
                "Kernels that cost most, in devices",
                "table",
                f"{_RECENT} SELECT o.op_key, sum(o.self_ns / h.step_ns * coalesce(r.world_size, r.ranks_present)) "
                "AS devices, count(*) AS workloads FROM h JOIN v_run r USING (run), LATERAL (SELECT op_key, self_ns "
                "FROM v_op_history WHERE run = h.run AND kind IN ('kernel', 'aicore')) o WHERE h.age = 1 "
                "GROUP BY 1 ORDER BY 2 DESC LIMIT 50",
            ),
            (
                "New versions, and the step's change with them",
                "table",
                f"{_RECENT}, v AS (SELECT DISTINCT run, key, value FROM v_setting WHERE key LIKE 'version.%') "
                "SELECT n.key, b.value AS before, n.value AS after, count(DISTINCT h.workload) AS workloads, "
                "avg(100 * (h.step_ns / e.step_ns - 1)) AS change_percent FROM h JOIN h e ON e.workload = h.workload "
                "AND e.age = h.age + 1 JOIN v n ON n.run = h.run JOIN v b ON b.run = e.run AND b.key = n.key "
                "AND b.value <> n.value GROUP BY 1, 2, 3 ORDER BY 4 DESC",
            ),
        ],
    ),
    "run": (
        ["workload", "run", "rank"],
        [
            ("Step time", "barchart", f"SELECT step::text, time_ns FROM v_step s WHERE {OF_RANK} ORDER BY s.step"),
            (
                "Ranks: mean step time",
                "barchart",
                f"SELECT rank::text, avg(time_ns) AS step_ns FROM v_step s WHERE run = {RUN} AND counted "
                "GROUP BY s.rank ORDER BY s.rank",
            ),
            (
                "Operators",
                "table",
                f"SELECT name, kind, calls, total_ns, avg_ns, p95_ns FROM v_op_stat WHERE {OF_RANK} "
                "ORDER BY total_ns DESC NULLS LAST LIMIT 200",
            ),
            (
                "Ranks: where a step goes",
                "table",
                f"SELECT rank, {_PARTS} FROM v_step_split WHERE run = {RUN} AND counted GROUP BY 1 ORDER BY 1",
            ),
            (
                "Modules, over the capture",
                "table",
                f"SELECT module, phase, calls, host_ns, device_ns FROM v_module_stat WHERE {OF_RANK} "
                "ORDER BY device_ns DESC, host_ns DESC LIMIT 200",
            ),
            (
                "Idle time, over the counted steps",
                "table",
                f"SELECT cause, culprit, function, file, sum(total_ns) AS total_ns FROM v_idle WHERE {OF_RANK} "
                "AND counted GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC LIMIT 200",
            ),
            (
                "Input pipeline: queues",
                "table",
                "SELECT queue, count(*) AS samples, round(100 * avg((size = 0)::int), 1) AS empty_percent, "
                f"round(avg(size), 1) AS mean_size, max(capacity) AS capacity FROM v_queue_sample WHERE {OF_RANK} "
                "GROUP BY 1",
            ),
            (
                "Input pipeline: operators",
                "table",
                "SELECT op_id, op_type, num_workers, queue_average_size, queue_capacity FROM v_pipeline_op "
                f"WHERE {OF_RANK} ORDER BY op_id",
            ),
        ],
    ),
    "history": (
        ["workload", "operator", "peak_tflops"],
        [
            (
                "A step and its parts",
                "timeseries",
                "SELECT started_at AS time, step_ns, compute_ns, exposed_communication_ns, input_wait_ns "
                f"FROM v_history WHERE {OF_WORKLOAD} AND NOT excluded ORDER BY 1",
            ),
            (
                "The operator, per step",
                "timeseries",
                f"SELECT started_at AS time, sum(per_step_ns) AS per_step_ns FROM v_op_history WHERE {OF_WORKLOAD} "
                "AND op_key = ${operator:sqlstring} GROUP BY run, started_at ORDER BY 1",
            ),
            (
                "Idle time by cause",
                "timeseries",
                "SELECT started_at AS time, idle_input_ns, idle_host_ns, idle_queued_ns "
                f"FROM v_history WHERE {OF_WORKLOAD} AND NOT excluded ORDER BY 1",
            ),
            (
                "FLOP utilisation in percent, of the chosen peak",
                "timeseries",
                "SELECT started_at AS time, flops_per_s / 1e10 / ${peak_tflops:sqlstring}::float AS percent "
                f"FROM v_history WHERE {OF_WORKLOAD} AND NOT excluded ORDER BY 1",
            ),
            (
                "Bus bandwidth in bytes a second",
                "timeseries",
                "SELECT r.started_at AS time, c.rate AS bus_bytes_per_s FROM v_run r, LATERAL (SELECT "
                f"sum(bus_bytes_per_s * {_MOVING}) / sum({_MOVING}) AS rate FROM v_collective "
                f"WHERE run = r.run AND counted AND bus_bytes_per_s > 0) c WHERE {OF_WORKLOAD} ORDER BY 1",
            ),
            (
                "Runs",
                "table",
                "SELECT run, started_at, commit_sha, step_ns, step_ns - lag(step_ns) OVER (ORDER BY started_at) "
                f"AS change_ns FROM v_history WHERE {OF_WORKLOAD} ORDER BY started_at DESC",
            ),
        ],
    ),
    "comparison": (
        ["workload", "base", "run"],
        [
            (
                "Step time",
                "barchart",
                f"SELECT run, step_ns FROM v_history WHERE run IN ({BASE}, {RUN}) ORDER BY run = {RUN}",
            ),
            (
                "Where a step goes",
                "table",
                f"SELECT run, {_PARTS} FROM v_step_split WHERE run IN ({BASE}, {RUN}) AND counted GROUP BY 1",
            ),
            (
                "Operators, per step",
                "table",
                f"SELECT op_key, kind, base_ns, new_ns, change_ns FROM v_comparison WHERE {OF_PAIR} "
                "ORDER BY abs(change_ns) DESC NULLS LAST LIMIT 200",
            ),
        ],
    ),
}


def panel(place: int, title: str, kind: str, query: str) -> dict[str, object]:
    in_ns = {"matcher": {"id": "byRegexp", "options": ".*_ns"}, "properties": [{"id": "unit", "value": "ns"}]}
    form = "time_series" if kind == "timeseries" else "table"
    return {
        "id": place + 1,
        "title": title,
        "type": kind,
        "datasource": SOURCE,
        "gridPos": {"x": place % 2 * 12, "y": place // 2 * 10, "w": 12, "h": 10},
        "fieldConfig": {"defaults": {}, "overrides": [in_ns]},
        "targets": [{"refId": "A", "editorMode": "code", "rawQuery": True, "format": form, "rawSql": query}],
    }


def files() -> dict[Path, str]:
    found = {}
    for name, (variables, panels) in DASHBOARDS.items():
        asked = [
            {"name": key, "type": "query", "datasource": SOURCE, "refresh": 2, "query": VARIABLES[key]}
            for key in variables
        ]
        dashboard = {
            "uid": f"profdb-{name}",
            "title": f"profdb {name}",
            "schemaVersion": 39,
            "time": {"from": "now-90d", "to": "now"},
            "templating": {"list": asked},
            "panels": [panel(place, *parts) for place, parts in enumerate(panels)],
        }
        found[FOLDER / f"{name}.json"] = json.dumps(dashboard, indent=1) + "\n"
    return found
