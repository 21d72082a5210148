"""The demo: ``python -m sm_ppi``."""

import numpy as np
import statsmodels.formula.api as smf
from sklearn.ensemble import RandomForestRegressor
from statsmodels.datasets import fair

from sm_ppi import PPIOLS

FORMULA = "yrs_married ~ rate_marriage + religious + educ"
FEATURES = ["age", "children", "occupation", "occupation_husb"]
N_TRAINING, N_LABELS = 1500, 300


def main() -> None:
    survey = fair.load_pandas().data.sample(frac=1, random_state=0, ignore_index=True)
    training, data = survey[:N_TRAINING], survey[N_TRAINING:].copy()
    forest = RandomForestRegressor(min_samples_leaf=10, random_state=0)
    forest.fit(training[FEATURES], training["yrs_married"])
    data["predicted"] = forest.predict(data[FEATURES])
    complete = smf.ols(FORMULA, data).fit()
    data.loc[data.index[N_LABELS:], "yrs_married"] = np.nan

    print(
        f"Fair's (1978) survey of {len(survey):,} married women. On {N_TRAINING:,} of them, a "
        "random forest learned\nto predict years married from age, children and occupations. Of "
        f"the other\n{len(data):,} answers, all but {N_LABELS} are hidden.\n"
    )
    results = PPIOLS.from_formula(FORMULA, data, predicted="predicted").fit()
    comparison = results.compare()
    print(results.summary(), comparison, sep="\n\n")

    table = comparison.tidy()
    answer = table["term"].map(complete.params)
    misses = ~answer.between(table["conf.low"], table["conf.high"])
    report = comparison.params.assign(**{"all answers": complete.params})
    print("\nEstimates beside the fit to all the answers:\n" + report.round(4).to_string())
    print(f"\nOf {len(report)} intervals per method, those that miss that fit:")
    print(misses.groupby(table["method"], sort=False).sum().rename_axis(None).to_string())


if __name__ == "__main__":
    main()
