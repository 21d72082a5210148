"""What ``choose_labels`` returns."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from sm_ppi.results.summaries import Summary


@dataclass(frozen=True, repr=False, eq=False)
class LabelBatch:
    """The rows to label next.

    Attributes
    ----------
    selected
        Flags of the rows to label now, on the data's index.
    label_prob
        Each row's probability of a label in this batch or an earlier one. Pass it to the fit and
        to the next ``choose_labels``. It is NaN where the model cannot use a row.
    expected
        For each coefficient and contrast: whether it was aimed at, the width of its interval
        against that from as many random labels, and how many random labels would do as well.
    seed
        As ``rng``, it repeats the draw.
    """

    selected: pd.Series
    label_prob: pd.Series
    expected: pd.DataFrame
    seed: int
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def summary(self) -> Summary:
        """The batch, and the gain or loss to expect for each coefficient."""
        table = self.expected
        shown = {
            "aimed at": table["aimed"].map({True: "yes", False: ""}),
            "width / random": table["width"].map("{:.2f}".format),
            "worth in random labels": table["random_labels"].map("{:,.0f}".format),
        }
        return Summary("Rows to label", self.facts, [pd.DataFrame(shown)], self.notes)

    def __repr__(self) -> str:
        return f"<LabelBatch: {self.selected.sum():,} of {len(self.selected):,} rows>"
