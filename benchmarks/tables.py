"""Markdown tables, printed a row at a time, since a row can take minutes."""


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|", flush=True)


def print_row(*cells, digits=2):
    texts = (f"{cell:.{digits}f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
