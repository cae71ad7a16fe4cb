"""Short text and HTML summaries."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

_MAX_NAMES = 6


def html_table(title: str, rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Return a table whose rows each start with a heading. All content is escaped."""

    def cells(tag: str, values: Sequence[object]) -> str:
        return "".join(f'<{tag} style="text-align:left">{escape(str(v))}</{tag}>' for v in values)

    lines = [cells("th", header)] if header else []
    lines += [cells("th", row[:1]) + cells("td", row[1:]) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<table><caption style="text-align:left">{escape(title)}</caption>{body}</table>'


class Summarized:
    """Gives an object one line of text and a notebook table. Neither starts any costly work."""

    def _summary(self) -> dict[str, str]:
        """Return phrases that can stand alone, by heading."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} | {'; '.join(self._summary().values())}>"

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, self._summary().items())


def counted(count: int, noun: str) -> str:
    """Put a number before a noun with a regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_names(names: Sequence[object]) -> str:
    """Quote the first few names."""
    return ", ".join(map(repr, names[:_MAX_NAMES])) + (", ..." if len(names) > _MAX_NAMES else "")


def time_span(times: np.ndarray) -> str:
    """Describe samples at these times (s)."""
    first, last = (f"{round(1e3 * time, 1) + 0:g}" for time in times[[0, -1]])
    span = f"at {first}" if len(times) == 1 else f"from {first} to {last}"
    return f"{counted(len(times), 'sample')} {span} ms"
