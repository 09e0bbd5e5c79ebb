"""The registry as users read it. ONNX's schemas describe its own operators, and docstrings describe the others."""

import inspect
import re
import textwrap
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from tvm_ops import plugins, strategy
from tvm_ops.errors import Error
from tvm_ops.graph import exclusions, replacements, support
from tvm_ops.graph.control.scope import STRUCTURAL
from tvm_ops.graph.suggestions import did_you_mean
from tvm_ops.ops import registry
from tvm_ops.ops.registry import DIALECT, Operator, Pattern


@dataclass(frozen=True)
class Argument:
    name: str
    is_attribute: bool
    is_required: bool
    default: str | None
    description: str


@dataclass(frozen=True)
class Entry:
    """An operator in all its opsets. The description and the arguments are those of the newest."""

    name: str
    domain: str
    aliases: tuple[str, ...]
    opsets: tuple[tuple[int, int | None], ...]  # Ranges with both ends. That of a custom domain may have no last opset.
    description: str
    arguments: tuple[Argument, ...]
    definition: str
    implementations: tuple[str, ...]  # Those besides the ones that serve any tensor expression.
    replaced_by: tuple[str, ...]

    @property
    def full_name(self) -> str:
        return registry.full_name(self.domain, self.name)

    @property
    def opsets_text(self) -> str:
        return ", ".join(f"{a}+" if b is None else f"{a}" if a == b else f"{a}-{b}" for a, b in self.opsets)


def entries(domain: str | None = None) -> list[Entry]:
    """Each operator that a model may use, or each one of a domain."""
    plugins.load_installed()
    names = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas()}
    names |= {(each.domain, each.name) for versions in registry.OPERATORS.values() for each in versions}
    found = (_entry(*each) for each in sorted(names) if domain in (None, each[0]))
    return [entry for entry in found if entry is not None]


def lookup(name: str, domain: str | None = None) -> Entry:
    """The operator with that name or alias, which may be written as `domain.Name`."""
    plugins.load_installed()
    if domain is None:
        domain, _, name = name.rpartition(".")
    domain = "" if domain == "ai.onnx" else domain
    versions = registry.OPERATORS.get((domain, name))
    if entry := _entry(versions[-1].domain, versions[-1].name) if versions else _entry(domain, name):
        return entry
    if onnx.defs.has(name, domain):
        raise Error(f"the operator {registry.full_name(domain, name)} is not supported")
    raise Error(f"there is no operator {registry.full_name(domain, name)}{did_you_mean(domain, name)}")


def standard_opsets(domain: str, name: str) -> list[int]:
    """Those in which an operator of the default domain is supported."""
    if domain or not onnx.defs.has(name):
        return []
    nodes = {opset: ir.node(name, [], version=opset) for opset in range(support.OLDEST_OPSET, support.NEWEST_OPSET + 1)}
    return [opset for opset, node in nodes.items() if not (exclusions.of_node(node) or support.refusals(node))]


def _entry(domain: str, name: str) -> Entry | None:
    if domain.startswith(DIALECT) or not (ranges := _ranges(domain, name)):
        return None
    newest = ranges[-1][1] or registry.OPERATORS[domain, name][-1].since
    operator = registry.find(domain, name, newest)
    is_standard = onnx.defs.has(name, newest, domain)
    schema = onnx.defs.get_schema(name, newest, domain) if is_standard else None
    description, documented = _from_docstring(operator)
    aliases = [
        key
        for key, each in registry.OPERATORS.items()
        if any(other is operator for other in each) and key != (domain, name)
    ]
    known_as = [registry.full_name(domain, name), *([] if domain else [f"{DIALECT}.{name}"])]
    replacing = registry.OPERATORS.get((replacements.domain_for(domain), name), [])
    return Entry(
        name=name,
        domain=domain,
        aliases=tuple(registry.full_name(*key) for key in aliases),
        opsets=tuple(ranges),
        description=_first_paragraph(schema.doc) if schema else description,
        arguments=tuple(_schema_arguments(schema, operator) if schema else _own_arguments(operator, documented)),
        definition=_definition(operator, schema),
        implementations=tuple({kind.name: None for each in known_as for kind in strategy.TABLE.get(each, ())}),
        replaced_by=tuple(each.function.__qualname__ for each in replacing),
    )


def _ranges(domain: str, name: str) -> list[tuple[int, int | None]]:
    spans: list[tuple[int, int | None]] = [(opset, opset) for opset in standard_opsets(domain, name)]
    if domain and (versions := registry.OPERATORS.get((domain, name))):
        ends = [*(each.since - 1 for each in versions[1:]), None]
        spans = [(each.since, each.until or end) for each, end in zip(versions, ends)]
    merged: list[tuple[int, int | None]] = []
    for first, last in spans:
        merged.append((merged.pop()[0] if merged and merged[-1][1] == first - 1 else first, last))
    return merged


def _definition(operator: Operator | None, schema: onnx.defs.OpSchema | None) -> str:
    if operator is None:
        return "ONNX's function body" if schema and support.has_body(schema) else "the compiler"
    if operator.function in STRUCTURAL:
        return "the compiler"
    if operator.pattern == Pattern.FOREIGN and not operator.is_built_in:
        return "C function"
    return "other operators" if operator.pattern == Pattern.COMPOSITE else "tensor expression"


def _schema_arguments(schema: onnx.defs.OpSchema, operator: Operator | None) -> list[Argument]:
    """Those that are supported."""
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    found = [
        Argument(each.name, False, each.option != optional, None, _first_paragraph(each.description))
        for position, each in enumerate(schema.inputs)
        if operator is None or operator.input_at(position)
    ]
    for name, each in sorted(schema.attributes.items()):
        if operator is None or name in (*operator.attributes, *(formal.name for formal in operator.inputs)):
            value = onnx.helper.get_attribute_value(each.default_value)
            text = f"{value:g}" if isinstance(value, float) else repr(value.decode() if type(value) is bytes else value)
            default = None if value is None else text
            found.append(Argument(name, True, each.required, default, _first_paragraph(each.description)))
    return found


def _own_arguments(operator: Operator | None, documented: dict[str, str]) -> list[Argument]:
    assert operator is not None
    found = [Argument(each.name, False, each.required, None, documented.get(each.name, "")) for each in operator.inputs]
    for name, parameter in operator.attributes.items():
        if name != "outputs":
            is_required = parameter.default is parameter.empty
            default = None if is_required else repr(parameter.default)
            found.append(Argument(name, True, is_required, default, documented.get(name, "")))
    return found


def _from_docstring(operator: Operator | None) -> tuple[str, dict[str, str]]:
    """The description, and what the `Args:` section says of each argument."""
    text = operator and inspect.getdoc(operator.function)
    if operator is not None and operator.is_built_in and operator.domain == "com.microsoft":
        text = text or f"{operator.name}, as onnxruntime defines it among its contributed operators."
    description, _, section = (text or "").partition("\nArgs:\n")
    listed = textwrap.dedent(re.split(r"^\S", section, flags=re.MULTILINE)[0])
    items = re.findall(r"^\*?(\w+):(.*(?:\n[ \t]+.*)*)", listed, re.MULTILINE)
    return " ".join(description.split()), {name: " ".join(words.split()) for name, words in items}


def _first_paragraph(text: str | None) -> str:
    return " ".join(re.split(r"\n\s*\n", (text or "").strip())[0].split())
