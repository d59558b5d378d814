"""Steps for a source that has no marks: from known annotations, the optimizer, the loader, or whatever repeats."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from profdb.db.columns import NULL, Columns, Ints, Mask, concatenate, length, take
from profdb.db.units import shortened
from profdb.db.words import counted
from profdb.ingest.reader.groups import group_starts, order_by
from profdb.ingest.reader.recording import Recording, Step
from profdb.ingest.rollup import periods
from profdb.ingest.rollup.catalog import INPUT, Catalog
from profdb.ingest.rollup.launches import Launches
from profdb.ingest.rollup.periods import FEWEST_REPEATS
from profdb.ingest.rollup.steps import Steps

# vLLM, SGLang and ATOM. A batch that holds any prompt counts as prefill, since the prompts set its time.
_PREFILL = re.compile(r"^execute_(\d+_)?(context|new)_0*[1-9]|^step\[(EXTEND|MIXED|SPLIT_PREFILL)\b|^prefill\[bs=")
_DECODE = re.compile(
    r"^execute_(\d+_)?(context|new)_0(\(.*\))?_(generation|cached)_0*[1-9]|^step\[(DECODE|TARGET_VERIFY)\b|^decode\[bs="
)
_NAMED_STEP = re.compile(
    r"^(?:(?:train(?:ing)?|run_training|global)[_ ])?(?:step|iter(?:ation)?|batch)(?:[_ #:=-]*([0-9]{1,18}))?$"
    r"|^model_run$|^execute_diffusion_",
    re.IGNORECASE,
)
_OPTIMIZER = re.compile(r"^Optimizer\.step#")
# What repeats within one pass, or wraps calls of every sort.
_NO_STEP = re.compile(
    r"^(aten|prims?|autograd|c10d|torch|nccl|gloo|tpu)::?|Backward\d*$|^<built-in |^(\$|.*/)?torch/|CompiledFxGraph"
    r"|^Torch-Compiled|^(?!.*\.py).*(layer|block|att(entio)?n|mlp|ffn)|\.py.*[: ]\w*(layer|block|att(entio)?n|mlp)\w*$",
    re.IGNORECASE,
)
_BEGINS_CAPTURE = re.compile(r"StreamBeginCapture")
_REPLAYS = re.compile(r"GraphLaunch")
_LAUNCHES_KERNEL = re.compile(r"LaunchKernel")
_CANDIDATE_CALLS = 40


@dataclass
class _Spans:
    sites: Ints
    starts: Ints
    ends: Ints


class Inference:
    def __init__(self, recording: Recording, catalog: Catalog, launches: Launches, buckets: Iterable[Columns]) -> None:
        """`buckets` are the nested slices. They can be read more than once."""
        self._recording = recording
        self._catalog = catalog
        self._launches = launches
        self._buckets = buckets
        self._ranges = (
            catalog.annotation | catalog.operator | np.array([s.kind == "async" for s in recording.sites], bool)
        )

    def complete(self, told: Steps) -> Steps:
        """The steps that the source tells, each with its phase; or else those that can be inferred."""
        recording = self._recording
        if self._captures_graph():
            recording.problems.add("graph_capture")
            recording.facts.basis = "graph capture"
            return Steps({}, set())
        serving = self._serving()
        if told.steps:
            self._give_phases(told, serving)
            return told
        if recording.options.step_marker is not None or not recording.owns_steps:
            return told
        steps, how = (dict(enumerate(serving, 1)), "the server's annotations") if serving else self._repeats()
        if steps:
            whole = counted(sum(not step.partial for step in steps.values()), "step")
            cause = f"it has no step marks, and {whole} came from {how}. --step-marker overrules that."
            recording.problems.add("inferred_steps", cause)
        return Steps(steps, set(steps))

    def _captures_graph(self) -> bool:
        """While a graph is captured, launches start nothing."""
        catalog = self._catalog
        if not (catalog.named(_BEGINS_CAPTURE) & catalog.launch).any() or catalog.named(_REPLAYS).any():
            return False
        calls = sum(np.bincount(slices["site_id"], minlength=len(catalog.op)) for slices in self._buckets)
        counts = np.asarray(calls)
        return bool(
            2 * counts[catalog.on_device].sum() < counts[catalog.named(_LAUNCHES_KERNEL) & catalog.launch].sum()
        )

    def _serving(self) -> list[Step]:
        is_prefill = self._catalog.named(_PREFILL)
        spans = self._outermost(self._ranges & (is_prefill | self._catalog.named(_DECODE)))
        return [
            Step(start, end - start, origin="annotation", phase="prefill" if is_prefill[site] else "decode")
            for site, start, end in _each(spans)
        ]

    @staticmethod
    def _give_phases(steps: Steps, serving: list[Step]) -> None:
        places = steps.places(np.array([step.start_ns for step in serving], np.int64), None)
        for place, served in zip(places.tolist(), serving, strict=True):
            if place >= 0 and steps.steps[place].phase != "prefill":
                steps.steps[place] = replace(steps.steps[place], phase=served.phase)

    def _repeats(self) -> tuple[dict[int, Step], str]:
        catalog = self._catalog
        if not (catalog.nested.any() or catalog.launched.any()):
            return {}, ""
        if found := self._named():
            return found
        work = periods.Work(catalog, self._launches, self._buckets)
        for origin, sites in (("optimizer", catalog.named(_OPTIMIZER)), ("loader", catalog.role == INPUT)):
            options = []
            for name, spans in self._by_key(sites & self._ranges if origin == "optimizer" else sites):
                # A step ends with its optimizer, and starts with its loader.
                edges = work.one_for_each_pass(spans.ends if origin == "optimizer" else spans.starts, origin)
                options += [(len(edges), -int(edges[-1]), name, edges)] if len(edges) >= FEWEST_REPEATS else []
            if options:
                *_, name, edges = min(options, key=lambda option: option[:3])
                return self._between(edges, origin, work), f"the repeats of {shortened(name)}"
        if call := self._repeated_call(work):
            return self._between(call[1], "call", work), f"the repeats of {shortened(call[0])}"
        if (starts := work.period()) is not None:
            return self._between(starts, "period", work), "the period of its work"
        return {}, ""

    def _named(self) -> tuple[dict[int, Step], str] | None:
        """Ranges that are called a step, and fill the time between them. Another `step` is the optimizer's."""
        sites = self._recording.sites
        spans = self._outermost(self._ranges & ~self._catalog.operator & self._catalog.named(_NAMED_STEP))
        names = [sites[site].name for site in spans.sites.tolist()]
        if not names:
            return None
        numbers = [int(found[1]) for name in names if (found := _NAMED_STEP.search(name)) and found[1]]
        is_certain = names[0].startswith(("model_run", "execute_"))
        fills = 2 * (spans.ends - spans.starts).sum() >= spans.ends.max() - spans.starts[0]
        if not (is_certain or (fills and (len(names) > 1 or numbers))):
            return None
        numbers = numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))
        steps = [Step(start, end - start, origin="annotation") for _, start, end in _each(spans)]
        return dict(zip(numbers, steps, strict=True)), f"the ranges such as {shortened(names[0])}"

    def _repeated_call(self, work: periods.Work) -> tuple[str, Ints] | None:
        """The outermost call, outside every module, whose like repeats hold most of the work."""
        catalog = self._catalog
        eligible = catalog.nested & ~catalog.launch & ~catalog.named(_NO_STEP)
        calls, total = np.zeros((2, len(catalog.ops)), np.int64)
        depth = np.full(len(catalog.ops), 2**31)
        for slices in self._buckets:
            outside = take(slices, eligible[slices["site_id"]] & ~slices["in_module"] & (slices["dur_ns"] > 0))
            keys = catalog.key_op[catalog.op[outside["site_id"]]]
            np.add.at(calls, keys, 1)
            np.add.at(total, keys, outside["dur_ns"])
            np.minimum.at(depth, keys, outside["depth"])
        repeated = np.flatnonzero(calls >= FEWEST_REPEATS).tolist()
        longest = sorted(repeated, key=lambda key: (-total[key], catalog.keys[key]))[:_CANDIDATE_CALLS]
        spans = dict(self._by_key(eligible & np.isin(catalog.key_op[catalog.op], longest), outside_modules=True))
        for key in sorted(longest, key=lambda key: depth[key]):
            found = spans[catalog.keys[key]]
            if (starts := work.starts_of_like(found.starts, found.ends)) is not None:
                return catalog.keys[key], starts
        return None

    def _between(self, edges: Ints, origin: str, work: periods.Work) -> dict[int, Step]:
        """Whole steps count from 1. What lies before the first edge and after the last is cut off, if it holds work."""
        facts, times = self._recording.facts, edges.tolist()
        assert facts.start_ns is not None and facts.end_ns is not None
        steps = {n: Step(start, end - start, origin=origin) for n, (start, end) in enumerate(pairwise(times), 1)}
        first, last = max(facts.start_ns, min(work.first_ns, times[0])), max(times[-1], work.last_ns + 1)
        for number, start, end in ((0, first, times[0]), (len(times), times[-1], last)):
            if work.count(start, end):
                steps[number] = Step(start, end - start, partial=True, origin=origin)
        return steps

    def _by_key(self, wanted: Mask, *, outside_modules: bool = False) -> Iterator[tuple[str, _Spans]]:
        catalog, found = self._catalog, self._slices(wanted, outside_modules=outside_modules)
        for key in sorted({catalog.keys[op] for op in np.unique(catalog.op[found["site_id"]]).tolist()}):
            has_key = np.array([other == key for other in catalog.keys], bool)
            yield key, self._unnested(take(found, has_key[catalog.op[found["site_id"]]]))

    def _outermost(self, wanted: Mask) -> _Spans:
        return self._unnested(self._slices(wanted, outside_modules=False))

    def _slices(self, wanted: Mask, *, outside_modules: bool) -> Columns:
        names = ("site_id", "start_ns", "dur_ns")
        parts = [dict.fromkeys(names, np.zeros(0, np.int64))]
        for slices in self._buckets if wanted.any() else ():
            rows = wanted[slices["site_id"]] & (slices["dur_ns"] != NULL) & ~(slices["in_module"] & outside_modules)
            parts.append({name: slices[name][rows] for name in names})
        return concatenate(parts)

    def _unnested(self, found: Columns) -> _Spans:
        """In time order, without those that lie within another on their thread."""
        ends, kept = found["start_ns"] + found["dur_ns"], np.ones(length(found), bool)
        tracks = self._catalog.track[found["site_id"]]
        order = order_by(tracks)
        for rows in np.split(order, group_starts(tracks[order])[1:]):
            kept[rows[1:]] = ends[rows[1:]] > np.maximum.accumulate(ends[rows])[:-1]
        return _Spans(found["site_id"][kept], found["start_ns"][kept], ends[kept])


def _each(spans: _Spans) -> Iterator[tuple[int, int, int]]:
    return zip(spans.sites.tolist(), spans.starts.tolist(), spans.ends.tolist(), strict=True)
