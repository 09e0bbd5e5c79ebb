"""Random problems for each implementation, a file per family.

`CASES` in each file maps an implementation to a function that takes a random generator and returns the keyword
arguments of `support.check`.
"""

import importlib
import pkgutil

CASES = {
    kind: case
    for module in pkgutil.iter_modules(__path__)
    for kind, case in importlib.import_module(f"{__name__}.{module.name}").CASES.items()
}
