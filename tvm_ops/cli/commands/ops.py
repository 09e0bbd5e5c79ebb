"""List the operators, or describe one."""

import argparse
import dataclasses
import json
import textwrap
from typing import TYPE_CHECKING

from tvm_ops.cli import options as shared
from tvm_ops.cli.table import table

if TYPE_CHECKING:
    from tvm_ops.operators import Entry

_WIDTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("name", nargs="?", help="an operator's name or alias, as Name or domain.Name")
    choice.add_argument("--markdown", action="store_true", help="print the coverage page")
    shared.add_plugin_option(parser)
    shared.add_json_option(parser)


def run(options: argparse.Namespace) -> None:
    from tvm_ops.operators import entries, lookup, page

    if options.markdown:
        print(page.markdown())
    elif options.json:
        found = dataclasses.asdict(lookup(options.name)) if options.name else [*map(dataclasses.asdict, entries())]
        print(json.dumps(found, indent=2))
    elif options.name:
        print(_described(lookup(options.name)))
    else:
        rows = [
            (each.full_name, each.opsets_text, each.definition, ", ".join(each.implementations)) for each in entries()
        ]
        print(table([("operator", "opsets", "defined by", "schedules"), *rows]))


def _described(entry: "Entry") -> str:
    facts = {
        "opsets": entry.opsets_text,
        "aliases": ", ".join(entry.aliases),
        "defined by": entry.definition,
        "schedules": ", ".join(entry.implementations),
        "replaced by": ", ".join(entry.replaced_by),
    }
    lines = [entry.full_name, textwrap.fill(entry.description, _WIDTH), ""]
    lines += [table([fact for fact in facts.items() if fact[1]]), ""]
    for each in entry.arguments:
        need = f"default {each.default}" if each.default else "required" if each.is_required else "optional"
        head = f"{each.name} ({'attribute' if each.is_attribute else 'input'}, {need})"
        lines.append(textwrap.fill(f"{head}: {each.description}".rstrip(": "), _WIDTH, subsequent_indent="    "))
    return "\n".join(lines)
