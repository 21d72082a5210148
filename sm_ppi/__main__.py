"""The demo: ``python -m sm_ppi``."""

import pandas as pd
import statsmodels.formula.api as smf
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from statsmodels.datasets import fair

from sm_ppi import PPIOLS

FORMULA = "yrs_married ~ rate_marriage + religious + educ"
TERM = "rate_marriage"
PREDICTORS = {
    "forest": (RandomForestRegressor(min_samples_leaf=10, random_state=0), ["age", "occupation"]),
    "line": (LinearRegression(), ["children", "occupation_husb"]),
}
N_TRAINING, N_LABELS = 1500, 300


def with_predictions() -> pd.DataFrame:
    survey = fair.load_pandas().data.sample(frac=1, random_state=0, ignore_index=True)
    training, data = survey[:N_TRAINING], survey[N_TRAINING:].reset_index(drop=True)
    for name, (learner, columns) in PREDICTORS.items():
        data[name] = learner.fit(training[columns], training["yrs_married"]).predict(data[columns])
    print(
        f"Fair's (1978) survey of {len(survey):,} married women. On {N_TRAINING:,} of them, two "
        "models learned to\npredict years married: a forest from age and occupation, and a line "
        f"from children\nand the husband's occupation. Of the other {len(data):,} answers, all but "
        f"{N_LABELS} are hidden.\n"
    )
    return data


def main() -> None:
    data, predicted = with_predictions(), list(PREDICTORS)
    answers, complete = data["yrs_married"], smf.ols(FORMULA, data).fit()
    data["yrs_married"] = answers[:N_LABELS]
    one = PPIOLS.from_formula(FORMULA, data, "forest").fit()
    comparison = one.compare()
    table = comparison.tidy()
    misses = ~table["term"].map(complete.params).between(table["conf.low"], table["conf.high"])
    print(f"1. One prediction, and every method.\n\n{comparison}\n")
    print("Intervals that miss the fit to all the answers:")
    print(misses.groupby(table["method"], sort=False).sum().rename_axis(None).to_string())

    both = PPIOLS.from_formula(FORMULA, data, predicted).fit()
    print(f"\n2. Both predictions.\n\n{both.prediction_quality.round(2)}\n\n{both.summary()}\n")

    data = data.drop(columns="yrs_married")
    batch = PPIOLS.choose_labels(FORMULA, data, predicted, n=N_LABELS, terms=TERM, rng=0)
    data = data.assign(yrs_married=answers[batch.selected], chance=batch.label_prob)
    chosen = PPIOLS.from_formula(FORMULA, data, predicted, label_prob="chance").fit()
    print(f"3. As many labels, chosen for {TERM}.\n\n{batch.summary()}\n")

    fits = {"labels alone": comparison.results["labeled"], "one prediction": one}
    fits |= {"both predictions": both, "chosen labels": chosen, "all answers": complete}
    rows = {name: [fit.params[TERM], *fit.conf_int().loc[TERM]] for name, fit in fits.items()}
    report = pd.DataFrame(rows, ["estimate", "lower", "upper"]).T
    print(
        f"The slope of {TERM}:\n{report.assign(width=report['upper'] - report['lower']).round(3)}"
    )


if __name__ == "__main__":
    main()
