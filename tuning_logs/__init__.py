"""The format of tuning logs, and beside this file the measured records that ship with the package.

Nothing here imports the compiler, so that a session can tell which artifact it needs without it.
"""
