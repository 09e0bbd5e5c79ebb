"""Inlining the functions that a model defines."""

from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass


class Inliner(InlinePass):
    """Ends each name with the number of its call. onnx-ir would search for a free suffix, which is quadratic."""

    _calls = 0

    def _instantiate_call(self, node: ir.Node, call_site_id: str) -> Any:
        self._used_node_names.clear()
        self._used_value_names.clear()
        nodes, results = super()._instantiate_call(node, call_site_id)
        self._calls += 1
        for each in nodes:
            each.name = f"{each.name}@{self._calls}"
            for value in each.outputs:
                value.name = f"{value.name}@{self._calls}"
        return nodes, results
