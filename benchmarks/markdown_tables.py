"""Markdown tables that a benchmark prints, and keeps up to date in the pages that show them."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def line(cells):
    return "| " + " | ".join(cells) + " |"


def table(rows):
    """Format rows, which are dicts from a column's title to its text."""
    titles = list(rows[0])
    return "\n".join([line(titles), "|-" * len(titles) + "|", *(line(r.values()) for r in rows)])


def write_rows(page, rows, n_keys):
    """Put rows into the page's table with the same titles, by their first `n_keys` cells."""
    path, titles = ROOT / page, line(rows[0])
    lines = path.read_text("utf-8").splitlines()
    if titles not in lines:
        raise SystemExit(f"{page} has no table with these columns, so paste it in once: {titles}")
    start = end = lines.index(titles) + 2
    while end < len(lines) and lines[end].startswith("|"):
        end += 1
    both = [*lines[start:end], *(line(row.values()) for row in rows)]
    lines[start:end] = {tuple(text.split("|")[1 : 1 + n_keys]): text for text in both}.values()
    path.write_text("\n".join(lines) + "\n", "utf-8")
