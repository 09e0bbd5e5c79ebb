"""A module for each subcommand. They import the compiler only when they run: `run` and `--help` need none."""
