"""The progress bar, on standard error."""

import sys

from tqdm import tqdm


def progress_bar(name: str, total: float, unit: str, shown: bool) -> tqdm:
    return tqdm(
        desc=f"{name:<11}",
        total=total,
        bar_format="{desc} {bar:20} {n:,.0f}/{total:,.0f} "
        + unit
        + " [{elapsed}<{remaining}{postfix}]",
        mininterval=0.2 if sys.stderr.isatty() else 30,  # a log file keeps every redraw
        disable=not shown or not total,
    )
