"""Control flow, sequences and optionals, which inference turns into plain tensors and two nodes of the dialect.

`tvm_ops.If` and `tvm_ops.Loop` hold bodies that end in a `tvm_ops.Yield` of their results. The first output of these
three is a *token*, whose numbers are the expressions that steer them, so that these are rewritten with all others.
Both bind symbols, for the sizes that differ between branches or iterations, and a Yield gives them their values.

| node  | inputs         | the token's numbers                             |
|-------|----------------|-------------------------------------------------|
| If    |                | the condition                                   |
| Loop  | initial values | whether to go on; the symbols' initial values   |
| Yield | results        | the symbols' values                             |

The subgraphs of the file are templates. They are copied into a body, or into the graph, and are never changed.
"""
