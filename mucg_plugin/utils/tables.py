"""Text tables."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` as an aligned Markdown table. The first is the header; no cell is escaped."""
    return tabulate(rows, headers='firstrow', tablefmt='github', disable_numparse=True)
