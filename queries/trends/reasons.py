"""What a verdict rests on, in a few sentences."""

from profdb.queries.causes import Explanation
from profdb.queries.trends.judging import Gate
from profdb.queries.trends.thresholds import Thresholds

_NOISY = "The times are too noisy to judge that"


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

    is_judged_by_work = has_work and why.is_comparable and (why.is_priced or not work or _has_grown(work, why))
    is_alike = any(cause.kind == "machine" and cause.change_ns > 0 for cause in why.causes)
    if not step.failed and (step.change_percent or 0) > limits.step_percent:
        doubt = (
            "All code is slower alike, which is the machine's doing"
            if why.is_slower_host and not (work and work.failed)
            else _NOISY
        )
        sentences.append(doubt + ", so the verdict rests on the work" * is_judged_by_work + ".")
    elif step.failed and is_alike and not work:
        sentences.append("All of it is slower alike, so look at the machine and its libraries first.")
    if work:
        sentences.append(_of_work(work, why))
    elif is_judged_by_work:
        sentences.append("The work is the same.")
    return " ".join(sentences)


def _of_work(work: Gate, why: Explanation) -> str:
    if _has_grown(work, why):
        return f"The same operators now take {100 * (why.growth or 0):.0f}% more input."
    if not why.is_priced:
        return "The runs share too little work to price the change, so it is judged by its measured time."
    share = work.change_percent or 0
    if share < 0:
        return f"The changed work saves {-share:.1f}% of a step."
    return f"Added work costs {share:.1f}% of a step{'' if work.failed else ', which is within the threshold'}."


def _has_grown(work: Gate, why: Explanation) -> bool:
    return work.failed and (why.growth or 0) > 0
