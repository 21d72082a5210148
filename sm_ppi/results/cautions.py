"""What the data cannot decide for a fit, and what to do about it."""

from collections.abc import Iterator

from sm_ppi.debias.estimate import Estimate
from sm_ppi.sampling.design import Design
from sm_ppi.tables.columns import names

MANY_SET_ASIDE = 3  # fewer arise by chance from a heavy tail


def cautions(design: Design, estimate: Estimate) -> Iterator[str]:
    about, units = design.about, design.units
    if estimate.labels_needed > units.n_labeled:
        yield (
            f"{about.outcome!r} is so skewed that {units.n_labeled:,} labeled {units.noun}s "
            "say too little of its tail, and the intervals may cover too seldom. Model its "
            "logarithm or a quantile, or label more rows, above all those predicted to be "
            "extreme, and pass label_prob."
        )
    n_labeled, n_unlabeled = design.count_set_aside()
    if not n_labeled and n_unlabeled >= MANY_SET_ASIDE:
        yield (
            f"{n_unlabeled:,} predictions of {names(about.predicted)} lie far beyond every label, "
            "and were taken for errors, though no label shows that they are. If they are right, "
            "the intervals are too narrow: label those rows, and pass label_prob. If they are "
            "errors or codes, make them NaN."
        )
