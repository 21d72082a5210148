"""``test.multisplit`` of richardkwo/MultiSplit, fed our raw statistics."""

from pathlib import Path
from typing import Any

import numpy as np

from r_compat.authors.folder import find_script
from r_compat.bridge import call, require
from r_compat.report import EXACT, CrossCheck, compared
from r_compat.rts.check import raw_test

REPOSITORY = "richardkwo/MultiSplit"
SCRIPT = "R/rank.R"


def check_multisplit(results: Any, folder: Path) -> CrossCheck:
    if results.n_undefined:
        raise ValueError(
            f"{results.n_undefined:,} statistics are undefined. We leave those out and MultiSplit "
            "ranks them highest, so the tests differ. Raise subsample_size, or leave out authors=."
        )
    scripts = find_script(folder, REPOSITORY, SCRIPT).parent
    require("plyr", "future")
    r = call("run_multisplit", folder=str(scripts), test=raw_test(results))
    aggregates, names = list(results.aggregates.values()), list(results.aggregators)
    of_aggregate = EXACT * (1 + np.abs(r["aggregates"]))
    rows = [
        compared("test.multisplit: aggregate", aggregates, r["aggregates"], of_aggregate, names),
        compared("test.multisplit: p.value", results.pvalue, r["p"], r["slack"] + EXACT),
    ]
    notes = [
        f"test.multisplit is the authors' own. Its p-value, {r['their_p'][0]:.4g}, is shown as "
        "(B p + 1) / (B + 1), since we count the observed row. The tolerance allows for the rows "
        "that tie with it, which they count differently."
    ]
    if r["has_ties"][0]:
        notes.append("It breaks ties at random, so it was given our order of the tied statistics.")
    return CrossCheck.of(rows, notes)
