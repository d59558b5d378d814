"""Writes the Grafana dashboards in dashboards/json: make generate."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "dashboards" / "json"
SOURCE = {"uid": "profdb"}
WORKLOAD, RUN, BASE = (f"${{{name}:sqlstring}}" for name in ("workload", "run", "base"))
OF_RANK = f"run = {RUN} AND rank::text = ${{rank:sqlstring}}"
OF_WORKLOAD = f"workload = {WORKLOAD} AND $__timeFilter(started_at)"
OF_PAIR = f"base_run = {BASE} AND run = {RUN}"
RUNS = f"SELECT run FROM v_run WHERE coalesce(workload, '(none)') = {WORKLOAD} ORDER BY started_at DESC"
VARIABLES = {
    "workload": "SELECT DISTINCT coalesce(workload, '(none)') FROM v_run ORDER BY 1",
    "run": RUNS,
    "base": RUNS,
    "rank": f"SELECT rank::text FROM v_rank r WHERE run = {RUN} ORDER BY r.rank",
    "operator": f"SELECT op_key FROM v_op_history WHERE {OF_WORKLOAD} GROUP BY 1 ORDER BY sum(self_ns) DESC NULLS LAST",
}
_PARTS = ", ".join(
    f"avg({name}_ns) AS {name}_ns" for name in ("step", "compute", "exposed_communication", "memory", "idle", "input")
)

# Each has its variables, and its panels as title, type and query.
DASHBOARDS = {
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
        ["workload", "operator"],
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
