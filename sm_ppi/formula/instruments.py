"""Terms that a formula takes as exogenous, though they are made from an endogenous column."""

import re
from collections.abc import Mapping

from sm_ppi.formula.factors import Factor
from sm_ppi.formula.parsing import Terms
from sm_ppi.tables.columns import names


def require_exogenous(
    outcome: str, regressors: Terms, instruments: Terms, factors: Mapping[str, Factor]
) -> None:
    """Such a term would instrument itself. ``instruments`` includes the exogenous regressors."""
    columns = {t: {c for f in t for c in factors[f].columns} for t in regressors + instruments}
    endogenous = [term for term in regressors if term not in instruments]
    # In [x:w ~ z:w], a w that also stands alone outside leaves x as the endogenous column.
    alone = {name for term in instruments if len(columns[term]) == 1 for name in columns[term]}
    alone -= {name for term in endogenous if len(columns[term]) == 1 for name in columns[term]}
    suspects = [columns[term] - alone for term in endogenous]
    tainted = [term for term in instruments if any(s and s <= columns[term] for s in suspects)]
    if not all(suspects):
        term = endogenous[suspects.index(set())]
        raise ValueError(
            f"{':'.join(term)!r} is endogenous, but is made only from "
            f"{names(sorted(columns[term]))}, which the formula takes as exogenous. Move the "
            "endogenous column into the brackets too, as in w + [x + x:w ~ z + z:w]."
        )
    if not tainted:
        return
    sources = {name for s in suspects if any(s <= columns[t] for t in tainted) for name in s}
    moved = [term for term in tainted if term in regressors]
    controls = [term for term in instruments if term in regressors and term not in tainted]
    excluded = [term for term in instruments if term not in regressors + tainted]
    main = next((term[0] for term in excluded if len(term) == 1), "instrument")

    def counterpart(code: str) -> str:
        if not sources & {*factors[code].columns}:
            return code
        if factors[code].is_column or factors[code].is_cast:
            return main
        swapped = re.sub(rf"\b({'|'.join(map(re.escape, sources))})\b", lambda _: main, code)
        return main if swapped == code else swapped

    added = [tuple(dict.fromkeys(map(counterpart, term))) for term in moved]
    outside = _spelled(controls) if () in controls else _spelled([("0",), *controls])
    brackets = f"[{_spelled(endogenous + moved)} ~ {_spelled(excluded + added) or main}]"
    raise ValueError(
        f"{':'.join(tainted[0])!r} is made from the endogenous {names(sorted(sources))}, so it "
        f'cannot be a control or an instrument. Write "{outcome} ~ {outside} + {brackets}", with '
        "an instrument for each endogenous term. If it is exogenous all the same, as a lag may "
        "be, compute it as a column first."
    )


def _spelled(terms: Terms) -> str:
    return " + ".join(dict.fromkeys(":".join(term) or "1" for term in terms))
