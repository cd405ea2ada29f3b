"""Rendering of a `Document` as terminal text, Markdown, LaTeX, CSV and HTML."""

import base64
import csv
import io
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from math import isnan
from pathlib import Path
from typing import Any

from acing_cli.core.files import write_atomically
from acing_cli.core.text import escape_control_characters
from acing_cli.reporting.document import Document, Heading, Paragraph, Plot, Strong, Table
from acing_cli.reporting.formatting import format_single_line
from acing_cli.reporting.pages import render_template

MAX_TERMINAL_CELL_BYTES = 70

# An underscore within a word is never emphasis, so task names need no escape.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|#~&$@!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\."
)
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "†": r"\dag{}"}
)
_UNSUPPORTED_BY_PDFLATEX = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿ±†–—‘’“”…]")
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|\t")
_PLOT_STYLE: Any = {
    "text.parse_math": False,  # dollar signs are literal
    "svg.hashsalt": "acing",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def save_document(document: Document, output_directory: Path) -> None:
    """Write report.html, report.md and report.tex, with the plots and the CSV sheets."""
    files: dict[str, bytes] = {}
    images = {}
    for plot in (block for block in document.blocks if isinstance(block, Plot)):
        files |= _render_plot(plot)
        images[plot.name] = base64.b64encode(files[f"{plot.name}.svg"]).decode()
    texts = {f"{name}.csv": render_csv(rows) for name, rows in document.sheets.items()}
    texts["report.md"] = render_markdown(document)
    texts["report.tex"] = render_latex(document)
    texts["report.html"] = render_template("document.html", document=document, images=images)
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, content in files.items():
        write_atomically(output_directory / name, content)


def render_terminal(document: Document) -> str:
    """Return the text and the tables, with long cells clipped. Plots are omitted."""
    parts = [document.title]
    for block in document.blocks:
        match block:
            case Heading():
                parts.append(f"== {format_single_line(block.text)}")
            case Paragraph():
                parts.append(format_single_line(block.text))
            case Table():
                rows = [
                    [format_single_line(cell, MAX_TERMINAL_CELL_BYTES) for cell in row]
                    for row in (block.header, *block.rows, *block.footer)
                ]
                widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
                lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
                parts.append("\n".join([format_single_line(block.caption), *lines]))
    return "\n\n".join(parts)


def render_markdown(document: Document) -> str:
    """Return GitHub-flavoured Markdown, in which plots link to their SVG files."""
    parts = [f"# {_escape_markdown(document.title)}"]
    for block in document.blocks:
        match block:
            case Heading():
                parts.append(f"## {_escape_markdown(block.text)}")
            case Paragraph():
                parts.append(_escape_markdown(block.text))
            case Plot():
                parts += [f"![{block.name}]({block.name}.svg)", _escape_markdown(block.caption)]
            case Table():
                rows = [block.header, ["---"] * len(block.header), *block.rows, *block.footer]
                lines = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)
                parts += [_escape_markdown(block.caption), "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def render_latex(document: Document) -> str:
    r"""Return a fragment for `\input`, in which plots refer to their PDF files."""
    parts = [
        r"% To \input; it needs \usepackage{adjustbox,booktabs}.",
        r"\edef\acingfolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}",
        rf"\section*{{{_escape_latex(document.title)}}}",
    ]
    for block in document.blocks:
        match block:
            case Heading():
                parts.append(rf"\subsection*{{{_escape_latex(block.text)}}}")
            case Paragraph():
                parts.append(_escape_latex(block.text))
            case Plot():
                image = rf"\includegraphics[width=\linewidth]{{\acingfolder {block.name}.pdf}}"
                caption = rf"\caption{{{_escape_latex(block.caption)}}}"
                parts.append(_wrap_in_latex_float("figure", [image, caption]))
            case Table():
                parts.append(_render_latex_table(block))
    return "\n\n".join(parts) + "\n"


def render_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return CSV whose text is inert in a spreadsheet and in a terminal. NaN is an empty cell."""
    content = io.StringIO()
    writer = csv.DictWriter(content, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows({key: _escape_csv_cell(value) for key, value in row.items()} for row in rows)
    return content.getvalue()


def _escape_csv_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return None if isinstance(value, float) and isnan(value) else value
    text = escape_control_characters(value.replace("\r\n", "\n"))
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text


def _escape_markdown(text: str) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", format_single_line(text))
    return f"**{escaped}**" if isinstance(text, Strong) else escaped


def _escape_latex(text: str) -> str:
    supported = _UNSUPPORTED_BY_PDFLATEX.sub(
        lambda match: f"<U+{ord(match[0]):04X}>", format_single_line(text)
    )
    escaped = supported.translate(_LATEX_ESCAPES).replace("--", "-{}-")
    return rf"\textbf{{{escaped}}}" if isinstance(text, Strong) else escaped


def _render_latex_table(table: Table) -> str:
    def render_rows(rows: Iterable[list[str]]) -> list[str]:
        return [" & ".join(map(_escape_latex, row)) + r" \\" for row in rows]

    columns = ("p{18em}" if i in table.prose_columns else "l" for i in range(len(table.header)))
    lines = [
        rf"\caption{{{_escape_latex(table.caption)}}}",
        r"\begin{adjustbox}{max totalsize={\linewidth}{0.85\textheight}}",
        rf"\begin{{tabular}}{{{''.join(columns)}}}",
        *(r"\toprule", *render_rows([table.header])),
        *(r"\midrule", *render_rows(table.rows)),
        *([r"\midrule", *render_rows(table.footer)] if table.footer else []),
        *(r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}"),
    ]
    return _wrap_in_latex_float("table", lines)


def _wrap_in_latex_float(name: str, lines: list[str]) -> str:
    return "\n".join([rf"\begin{{{name}}}[!htbp]", r"\centering", *lines, rf"\end{{{name}}}"])


def _render_plot(plot: Plot) -> dict[str, bytes]:
    """Return the SVG and the PDF, by file name."""
    import matplotlib
    from matplotlib.figure import Figure

    files = {}
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(7.5, 3.4), layout="constrained")
        plot.draw(figure)
        for suffix in ("svg", "pdf"):
            content = io.BytesIO()
            figure.savefig(content, format=suffix)
            figure.set_layout_engine("none")  # the second format reuses the layout
            files[f"{plot.name}.{suffix}"] = content.getvalue()
    return files
