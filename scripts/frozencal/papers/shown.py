"""Tables as people read them, in text and in LaTeX."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

NOT_RUN = "not run"


@dataclass(frozen=True)
class ShownTable:
    """A table ready for display. Its entries are plain text, which each format escapes."""

    name: str
    title: str
    caption: str
    frame: pd.DataFrame


def percent(score: float, spread: float | None = None, *, digits: int = 2) -> str:
    """Write a fraction as "12.34", or as "12.34 ± 0.56" where its spread is known."""
    if pd.isna(score):
        return ""
    text = f"{100 * score:.{digits}f}"
    return text if spread is None or pd.isna(spread) else f"{text} ± {100 * spread:.{digits}f}"


def signed(difference: float, *, digits: int = 2) -> str:
    """Write a difference of fractions as "+1.23"."""
    return "" if pd.isna(difference) else f"{100 * difference:+z.{digits}f}"


# Tables as LaTeX fragments, for \input in a document that loads array, booktabs and longtable.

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
_PAGE_CHARACTERS = 120  # about what fits across a page, margins included, at \scriptsize
_GAP_CHARACTERS = 2  # the space between two columns
_NARROWEST, _WIDEST = 14, 60  # characters at which text may wrap; a score with its spread fits
_EMS_PER_CHARACTER = 0.58


def escape(text: object) -> str:
    """Make any text print as itself, on one line."""
    return " ".join(str(text).split()).translate(_ESCAPES)


def to_latex(shown: ShownTable) -> str:
    """A table that breaks across pages. One wider than the line spreads into both margins."""
    frame = pd.DataFrame({"Result": [NOT_RUN]}) if shown.frame.empty else shown.frame
    frame = frame.astype(object).fillna("").astype(str)
    header = [r"\toprule", _row(frame.columns), r"\midrule"]
    lines = [
        r"% Needs \usepackage{array,booktabs,longtable}.",
        r"{\scriptsize\setlength{\tabcolsep}{3pt}",
        r"\LTleft=0pt plus 1fill minus 1fill \LTright=\LTleft",
        rf"\begin{{longtable}}{{{_columns(frame)}}}",
        rf"\caption{{{escape(shown.title)}. {escape(shown.caption)}}} \\",
        *header,
        r"\endfirsthead",
        *header,
        r"\endhead",
        *(_row(entries) for entries in frame.itertuples(index=False)),
        r"\bottomrule",
        r"\end{longtable}}",
    ]
    return "\n".join(lines) + "\n"


def _row(entries: Iterable[object]) -> str:
    return " & ".join(map(escape, entries)) + r" \\"


def _columns(frame: pd.DataFrame) -> str:
    """Column types that wrap text as little as the page allows, and never inside a word."""
    lengths = [max(map(len, column), default=0) for _, column in frame.items()]
    words = [max(map(len, " ".join([name, *column]).split())) for name, column in frame.items()]
    for wrap in range(_WIDEST, _NARROWEST - 1, -1):
        widths = [max(word, min(length, wrap)) for word, length in zip(words, lengths, strict=True)]
        if sum(widths) + _GAP_CHARACTERS * len(widths) <= _PAGE_CHARACTERS:
            break
    return "".join(
        "l"
        if max(length, len(name)) <= width
        else rf">{{\raggedright\arraybackslash}}p{{{_EMS_PER_CHARACTER * width:.1f}em}}"
        for name, length, width in zip(frame.columns, lengths, widths, strict=True)
    )
