"""Operators that are written with other operators, a file per family.

One is registered with `Pattern.COMPOSITE`. Its first parameter is a `Builder`, its tensors are values of the graph,
and it returns the values that take its outputs' places. In all else it is like the operators of `ops/`.
It may return None before it has added anything, to leave the node to the standard's function body.
"""
