"""Tables as LaTeX fragments, for \\input in a document that loads array, booktabs and longtable."""

from collections.abc import Iterable

import pandas as pd

from frozencal.report.shown import ShownTable
from frozencal.storage.files import PathLike, write_text

_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "λ": r"$\lambda$",
        "Δ": r"$\Delta$",
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
        "-": "-{}",  # so that two hyphens do not become a dash
    }
)
_LINE_CHARACTERS = 85  # about what an article's line holds at \footnotesize
_GAP_CHARACTERS = 2  # the space between two columns
_WRAP_ABOVE = 16  # a cell up to this long, such as a score with its spread, stays on one line


def escape(text: object) -> str:
    """Make any text print as itself, on one line."""
    return " ".join(str(text).split()).translate(_ESCAPES)


def write_latex(path: PathLike, shown: ShownTable) -> None:
    """Write a table that breaks across pages and wraps long text to fit the line."""
    frame = shown.frame.astype(object).fillna("")
    header = [r"\toprule", _row(frame.columns), r"\midrule"]
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}.",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{{_columns(frame)}}}",
        rf"\caption{{{escape(shown.title)}. {escape(shown.caption)}}} \\",
        *header,
        r"\endfirsthead",
        *header,
        r"\endhead",
        *(_row(cells) for cells in frame.itertuples(index=False)),
        r"\bottomrule",
        r"\end{longtable}}",
    ]
    write_text(path, "\n".join(lines) + "\n")


def _row(cells: Iterable[object]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"


def _columns(frame: pd.DataFrame) -> str:
    """Natural widths if they fit the line; otherwise shares of it, in which text wraps."""
    columns = [(str(header), [str(cell) for cell in cells]) for header, cells in frame.items()]
    natural = [max(map(len, [header, *cells])) for header, cells in columns]
    if sum(natural) + _GAP_CHARACTERS * len(columns) <= _LINE_CHARACTERS:
        return "l" * len(columns)
    widths = [_wrapped_width(header, cells) + _GAP_CHARACTERS for header, cells in columns]
    return "".join(
        rf">{{\raggedright\arraybackslash}}p{{\dimexpr {width / sum(widths):.3f}\linewidth-6pt}}"
        for width in widths
    )


def _wrapped_width(header: str, cells: list[str]) -> float:
    longest_cell = max(map(len, cells), default=0)
    longest_word = max(map(len, " ".join([header, *cells]).split()), default=0)
    return max(longest_word, min(longest_cell, _WRAP_ABOVE), longest_cell / 5)
