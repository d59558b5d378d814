"""What XProf's lines and XLA's categories mean, in an XPlane and in the Chrome trace that JAX makes of one."""

import re

STEP_LINE = "Steps"
# A device's lines tell the same time at several levels, so each level is a kind of its own.
_DEVICE_LINES = {
    "XLA Ops": "xla_op",
    "Async XLA Ops": "xla_async",
    "XLA Modules": "xla_module",
    "TensorFlow Ops": "tf_op",
    "Framework Ops": "tf_op",
}
_COPIES = {"memcpy": "gpu_memcpy", "memset": "gpu_memset"}
_ROLES = {
    "communication": re.compile(r"(ragged-)?all-(reduce|gather|to-all)|reduce-scatter|collective-|(send|recv)\b"),
    "memory": re.compile(r"(async-)?copy|outfeed|host (send|recv)"),
    # The core does nothing here but wait for the host's next batch.
    "input": re.compile(r"infeed"),
}
_CONTROL_FLOW = re.compile(r"(while|call|conditional)\b(?!-)")


def device_kind(line: str, name: str) -> str:
    if line.startswith("Stream"):
        return _COPIES.get(name[:6].lower(), "kernel")
    return _DEVICE_LINES.get(line, "summary")


def _told(category: str | None, name: str) -> str:
    return category if category and not category.startswith("async") else name.removeprefix("%")


def role_of(kind: str, category: str | None, name: str) -> str | None:
    """On a TPU, where XLA's operators are the finest account of the device's work."""
    role = next((role for role, pattern in _ROLES.items() if pattern.match(_told(category, name))), None)
    return {"xla_op": role or "compute", "xla_async": role}.get(kind)


def is_control_flow(category: str | None, name: str) -> bool:
    """Such an operator lasts as long as its body, whose operators stand beneath it on the same line."""
    return _CONTROL_FLOW.match(_told(category, name)) is not None
