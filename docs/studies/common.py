"""What every study shares: its command line, parallel runs, and where tables and figures go.

Run a study from the top of the checkout, as ``python -m docs.studies.<name> [--quick]``.
"""

import argparse
import os
import re
import zlib
from pathlib import Path

import matplotlib
import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

matplotlib.use("Agg")

FOLDER = Path(__file__).parent
REAL_DATA = os.environ.get("SM_PPI_DATA")  # see docs/contributing.md


class Study:
    """A study that fills in the page ``docs/studies/<name>.md``. Quick mode only prints."""

    def __init__(self, name, argv=None, parts=()):
        parser = argparse.ArgumentParser(prog=f"python -m docs.studies.{name}")
        parser.add_argument("--quick", action="store_true", help="a few runs; writes no file")
        parser.add_argument("--jobs", type=int, default=-1, help="processes (default: all cores)")
        if parts:
            parser.add_argument("--only", nargs="+", choices=parts, default=parts, dest="parts")
        options = parser.parse_args(argv)
        self.page = FOLDER / f"{name}.md"
        self.quick = options.quick
        self.jobs = 1 if options.quick else options.jobs
        self.parts = options.parts if parts else ()

    def repeat(self, label, run, n_runs, quick_runs=3):
        """Return ``run(rng)`` for each run. The label alone fixes the seeds."""
        count = quick_runs if self.quick else n_runs
        seeds = np.random.SeedSequence(zlib.crc32(label.encode())).spawn(count)
        calls = (delayed(run)(np.random.default_rng(seed)) for seed in seeds)
        outcomes = Parallel(self.jobs, return_as="generator")(calls)
        return list(tqdm(outcomes, label, total=count, leave=False))

    def table(self, name, frame):
        """Print a table, and put it between ``<!-- name -->`` and ``<!-- end -->`` on the page."""
        text = markdown(frame)
        print(f"\n{name}\n{text}")
        if not self.quick:
            replace_block(self.page, name, text)

    def figure(self, name, figure):
        if not self.quick:
            figure.savefig(FOLDER / "figures" / f"{name}.png", dpi=80, bbox_inches="tight")


def replace_block(page, name, text):
    before, after = f"<!-- {name} -->\n", "<!-- end -->"
    block = re.compile(re.escape(before) + ".*?" + after, re.DOTALL)
    filled, count = block.subn(lambda _: f"{before}{text}\n{after}", page.read_text())
    if count != 1:
        raise ValueError(f"{page} needs exactly one block marked {before!r}")
    page.write_text(filled)


def markdown(frame):
    """The columns of a frame as a Markdown table, with floats to three decimals."""

    def cell(value):
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:.3f}"
        return str(value)

    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)
