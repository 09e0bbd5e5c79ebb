"""The operator that a name may be a slip for."""

import difflib
import functools

import onnx

from tvm_ops.ops.registry import DIALECT, OPERATORS, full_name

_LEAST_LIKENESS = 0.65


def did_you_mean(domain: str, name: str) -> str:
    """A clause to end a message with, which is empty if the name is right or no other is near."""
    known = [key for key in (*OPERATORS, *_standard_names()) if not key[0].startswith(DIALECT)]
    close = difflib.get_close_matches(name.lower(), {key[1].lower() for key in known}, 1, _LEAST_LIKENESS)
    if (domain, name) in known or not close:
        return ""
    nearest = min((key for key in known if key[1].lower() in close), key=lambda key: key[0] != domain)
    return f" (did you mean {full_name(*nearest)}?)"


@functools.cache
def _standard_names() -> list[tuple[str, str]]:
    return [("", schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain]
