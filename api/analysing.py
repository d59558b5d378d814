"""The methods of `Database` that analyse one run. `rank` and `step` narrow each to one of them."""

from collections.abc import Sequence

from profdb.queries.analyses import (
    aicore,
    breakdown,
    cluster,
    diagnosis,
    ipu,
    memory,
    queues,
    steps,
    tensors,
    window,
    work,
)
from profdb.queries.analyses.aicore import AicoreReport
from profdb.queries.analyses.breakdown import Breakdown
from profdb.queries.analyses.cluster import Cluster
from profdb.queries.analyses.diagnosis import Finding
from profdb.queries.analyses.ipu import Ipu
from profdb.queries.analyses.memory import Memory
from profdb.queries.analyses.queues import Queues
from profdb.queries.analyses.steps import Steps
from profdb.queries.analyses.tensors import Tensors
from profdb.queries.analyses.window import Window
from profdb.queries.analyses.work import Flops, TimelineSummary
from profdb.session import Session


class Analysing(Session):
    def steps(self, run: str, *, rank: int | None = None, step: int | None = None, unit: str = "ms") -> Steps:
        """Each step's time and phases, and their average, in `ms` or `cycles`."""
        with self._scope(run, rank, step) as scope:
            return steps.steps(scope, unit)

    def queues(
        self,
        run: str,
        *,
        rank: int | None = None,
        step: int | None = None,
        first_step: int | None = None,
        last_step: int | None = None,
    ) -> Queues:
        """MindSpore's input queues, pipeline and CPU use, and the stage that is the bottleneck."""
        with self._scope(run, rank, step) as scope:
            return queues.queues(scope, first_step, last_step)

    def memory(self, run: str, *, rank: int | None = None, graph: int | None = None, node: int | None = None) -> Memory:
        """Peak memory, its curve, and the tensors that are alive at a node."""
        with self._scope(run, rank) as scope:
            return memory.memory(scope, graph, node)

    def flops(self, run: str, *, rank: int | None = None) -> Flops:
        """The arithmetic of the model and of each operator."""
        with self._scope(run, rank) as scope:
            return work.flops(scope)

    def timeline(self, run: str, *, rank: int | None = None) -> TimelineSummary:
        """How many slices, operators and tracks of each kind the timeline has."""
        with self._scope(run, rank) as scope:
            return work.timeline_summary(scope)

    def window(
        self, run: str, *, rank: int | None = None, start_ns: int = 0, end_ns: int | None = None, pixels: int = 1000
    ) -> Window:
        """A stretch of the timeline, merged to the pixel. Times count from the start of the ranks that it shows."""
        with self._scope(run, rank) as scope:
            return window.window(scope, start_ns, end_ns, pixels)

    def cluster(self, run: str, *, rank: int | None = None, step: int | None = None) -> Cluster:
        """The ranks side by side, their links, and the straggler."""
        with self._scope(run, rank, step) as scope:
            return cluster.cluster(scope)

    def breakdown(self, run: str, *, rank: int | None = None, step: int | None = None, top: int = 10) -> Breakdown:
        """Device time as compute, communication, memory and idle; host self time; kernels by their launcher."""
        with self._scope(run, rank, step) as scope:
            return breakdown.breakdown(scope, max(0, top))

    def diagnose(self, run: str, *, rank: int | None = None, step: int | None = None) -> list[Finding]:
        """What is wrong, the most important first."""
        with self._scope(run, rank, step) as scope:
            return diagnosis.diagnose(scope)

    def aicore(
        self,
        run: str,
        *,
        rank: int | None = None,
        subgraph: str = "all",
        keep_types: Sequence[str] = (),
        skip_types: Sequence[str] = ("Variable",),
        detail: bool = False,
        full_names: bool = False,
    ) -> AicoreReport:
        """MindSpore's AI Core report."""
        with self._scope(run, rank) as scope:
            return aicore.aicore(scope, subgraph, keep_types, skip_types, detail=detail, full_names=full_names)

    def ipu(self, run: str, *, rank: int | None = None, step: int | None = None) -> Ipu:
        """An IPU's compilations, executions and transfers."""
        with self._scope(run, rank, step) as scope:
            return ipu.ipu(scope)

    def ipu_records(self, run: str, *, rank: int | None = None, step: int | None = None) -> list[bytes]:
        """The serialized events, for the functions of `profdb.ipu`."""
        with self._scope(run, rank, step) as scope:
            return ipu.records(scope)

    def tensors(
        self,
        run: str,
        *,
        rank: int | None = None,
        op: str | None = None,
        output: str | None = None,
        only_bad: bool = False,
        limit: int = 50,
    ) -> Tensors:
        """Which dumped tensor went NaN or infinite first. The regular expressions match from the start."""
        with self._scope(run, rank) as scope:
            return tensors.tensors(scope, op, output, limit, only_bad=only_bad)
