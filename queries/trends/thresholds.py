"""How much a run may change before it fails the gate."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from profdb.db.errors import UsageError
from profdb.queries.trends.statistics import FEWEST_SAMPLES

Percent = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class MetricLimit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rise_percent: Percent | None = None
    fall_percent: Percent | None = None


class Thresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A change fails the gate if it passes its threshold and, for times, is also beyond the noise."""

    step_percent: Percent = 2.0
    """What the step may grow by, and what added work may cost."""
    operator_percent: Percent = 3.0
    """What one operator may add, as a part of the step."""
    memory_percent: Percent | None = None
    false_alarm_rate: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.01
    baseline_runs: Annotated[int, msgspec.Meta(ge=FEWEST_SAMPLES, le=200)] = 20
    metrics: dict[str, MetricLimit] = {}
    per: Literal["step", "sample", "token"] = "step"
    """Whose time is gated."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Thresholds":
        try:
            settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            return msgspec.convert(settings.get("check", settings), cls)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}.") from None
        except ValueError as error:
            raise UsageError(f"{path}: {error}. The keys are {', '.join(cls.__struct_fields__)}.") from None
