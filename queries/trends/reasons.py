"""What a verdict rests on, in a few sentences."""

from profdb.queries.causes import Explanation
from profdb.queries.trends.judging import Gate
from profdb.queries.trends.thresholds import Thresholds


def in_words(
    baseline: str,
    step: Gate,
    rates: list[Gate],
    work: Gate | None,
    why: Explanation,
    limits: Thresholds,
    *,
    has_work: bool,
) -> str:
    gated = "Step time" if limits.per == "step" else f"Time per {limits.per}"
    said = f"{gated} is {step.change_percent or 0:+.1f}% against {baseline}"
    if not why.is_comparable:
        said += ", at equal batch sizes"
    others = [f"{gate.name} {gate.change_percent or 0:+.1f}%" for gate in rates if gate.kind != limits.per]
    sentences = [said + f" ({', '.join(others)})" * bool(others) + "."]

    is_judged_by_work = has_work and why.is_comparable and (why.is_priced or not work)
    if not step.failed and (step.change_percent or 0) > limits.step_percent:
        rests = ", so the verdict rests on the work" * is_judged_by_work
        sentences.append(f"The times are too noisy to judge that{rests}.")
    if work:
        sentences.append(_of_work(work, why))
    elif is_judged_by_work:
        is_alike = any(cause.kind == "machine" for cause in why.causes)
        sentences.append("The work is the same" + ", and all of it moved alike, as on another machine" * is_alike + ".")
    return " ".join(sentences)


def _of_work(work: Gate, why: Explanation) -> str:
    if not why.is_priced:
        return "Most of the work changed, so the measured times decide."
    share = work.change_percent or 0
    if share < 0:
        return f"The changed work saves {-share:.1f}% of a step."
    return f"Added work costs {share:.1f}% of a step{'' if work.failed else ', which is within the threshold'}."
