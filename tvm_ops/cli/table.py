"""Text for reports."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns. A cell is one line with no control characters, whatever a model's names hold."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(item: object) -> str:
    return "".join(c if c.isprintable() else " " for c in str(item))


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
