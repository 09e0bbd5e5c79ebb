"""Operators that are written with other operators, a file per family.

One is registered with `Pattern.COMPOSITE`. Its first parameter is a `Builder`, its tensors are values of the graph,
and it returns the values that take its outputs' places. In all else it is like the operators of `ops/`.
"""
