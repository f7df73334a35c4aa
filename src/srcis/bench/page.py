"""What the benchmarks' reports share. A report is one HTML page that needs no other file."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader

from srcis.bench.figures import Column, table_rows
from srcis.errors import missing_extra

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise missing_extra("The report of a benchmark", "report") from error

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f7f7f")
_MARKERS = "os^Dv"


def page(template: str, result: Mapping[str, Any], columns: Mapping[str, Column], **values: Any) -> str:
    environment = Environment(loader=PackageLoader("srcis.bench", "templates"), autoescape=True)
    rows = [(row, style(index)["color"]) for index, row in enumerate(table_rows(result, columns))]
    return environment.get_template(template).render(result=result, columns=columns.values(), rows=rows, **values)


def style(method: int) -> dict[str, Any]:
    return {"color": _COLOURS[method % len(_COLOURS)], "marker": _MARKERS[method % len(_MARKERS)], "markersize": 5}


def plain(title: str) -> str:
    """Keeps matplotlib from reading a formula into it."""
    return title.replace("$", r"\$")


def new_figure(height: float) -> Figure:
    return Figure(figsize=(11, height), layout="constrained")


def finish_curves(figure: Figure) -> str:
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower left", frameon=False)
    return as_svg(figure)


def as_svg(figure: Figure) -> str:
    """In base64."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return base64.b64encode(svg.getvalue()).decode()
