"""How analyses look in a terminal. One that has no function here is printed as its facts and its tables."""

from dataclasses import fields
from typing import Any

from profdb.cli.output import print_facts, print_section
from profdb.cli.printing import code, devices, time

_PRINTERS = {name: getattr(module, name) for module in (code, devices, time) for name in module.__all__}


def for_people(analysis: str, result: Any, run: str, arguments: dict[str, Any]) -> None:
    if printer := _PRINTERS.get(analysis.replace("-", "_")):
        printer(result, run, **arguments)
        return
    print_facts(result)
    for field in fields(result):
        if isinstance(rows := getattr(result, field.name), list):
            print_section(field.name.replace("_", " ").capitalize(), rows)
