"""Results of the prediction-powered models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sm_ppi.debias.estimate import Estimate
from sm_ppi.debias.settings import Settings
from sm_ppi.equations.base import LeastSquares
from sm_ppi.results.regression import RegressionResults
from sm_ppi.sampling.design import Parts
from sm_ppi.sampling.sample import Sample

if TYPE_CHECKING:
    from sm_ppi.models.base import PPIModel
    from sm_ppi.models.compare import Comparison
    from sm_ppi.results.planning import LabelPlan


class PPIResults(RegressionResults):
    """statsmodels results, with these additions.

    Attributes
    ----------
    effective_labels
        Per coefficient, how many labels alone would give the same variance.
    n_labeled, n_unlabeled, n_dropped, n_filled, n_clipped, n_clusters
        The counts in the summary. ``n_clusters`` counts clusters that have labels.
    """

    title = "Prediction-powered regression"
    model: "PPIModel"

    def __init__(
        self,
        model: "PPIModel",
        equation: LeastSquares,
        sample: Sample,
        settings: Settings,
        parts: Parts,
        estimate: Estimate,
    ) -> None:
        about, method = sample.about, settings.method
        self.equation, self.settings, self.method = equation, settings, method
        self._sample: Sample | None = sample
        self.n_clusters, self.shrinkage = parts.n_clusters, estimate.shrinkage
        nobs = about.n_labeled if method == "labeled" else about.n_labeled + about.n_unlabeled
        df_resid = about.n_labeled - about.n_regressors - parts.n_absorbed
        if method == "naive":
            nobs -= 0 if parts.is_selected else about.n_labeled
            df_resid += nobs - about.n_labeled
        if parts.n_groups:
            df_resid = (estimate.n_clusters if method == "naive" else parts.n_clusters) - 1
        super().__init__(
            model,
            estimate.params,
            estimate.root * np.sqrt(parts.inflation),
            nobs=nobs,
            df_resid=int(df_resid),
            use_t=settings.use_t,
            cov_type=settings.cov_type,
            blind=estimate.jacobian @ estimate.blind,
        )
        self.effective_labels = np.full(len(self.params), np.nan)
        if estimate.labeled_cov is not None:
            variances = self.cov_params_default.diagonal()
            np.divide(
                about.n_labeled * parts.inflation * estimate.variances(estimate.labeled_cov),
                variances,
                out=self.effective_labels,
                where=np.isfinite(variances) & (variances > 0),
            )

    @property
    def sample(self) -> Sample:
        """The model's sample, with this fit's clusters."""
        return self.model.sample if self._sample is None else self._sample

    def _without_data(self) -> Self:
        light = super()._without_data()
        light._sample = None
        return light

    def _settings_for(self, method: str) -> Settings:
        """This fit's settings, carried over to another method."""
        lam = (1.0 if self.settings.lam is None else self.settings.lam) if method == "ppi" else None
        is_invalid = self.cov_type == "nonrobust" and method in ("tuned", "ppi")
        cov_type = "HC3" if is_invalid else self.cov_type
        return replace(self.settings, method=method, lam=lam, cov_type=cov_type)

    def compare(self, alpha: float = 0.05) -> "Comparison":
        """Every method side by side, with the naive estimate's bias."""
        from sm_ppi.models.compare import Comparison

        return Comparison(self, alpha)

    def plan(self, term: Any = None) -> "LabelPlan":
        """Treat this fit as a pilot, to plan the labels for one coefficient or contrast."""
        from sm_ppi.results.planning import LabelPlan

        return LabelPlan(self, term)

    def plot_predictions(self) -> Any:
        """Gold against predicted values on the labeled rows, a panel per predicted column."""
        from sm_ppi.results.plots import plot_predictions

        return plot_predictions(self.sample.pairs, self.model.about.predicted)

    def _facts(self) -> dict[str, Any]:
        about = self.model.about
        optional = {
            "Labeled clusters": self.n_clusters,
            "Clustered on": self.settings.clusters,
            "Weights": about.weights,
            "Label probability": about.label_prob,
            "Absorbed": ", ".join(about.absorb),
        }
        facts = super()._facts() | {name: value for name, value in optional.items() if value}
        if self.settings.lam not in (None, 1):
            facts["Method"] = f"ppi, lam={self.settings.lam:g}"
        return facts

    def _extra_columns(self) -> dict[str, Any]:
        if self.method not in ("tuned", "ppi"):
            return {}
        return {"eff. labels": ["" if np.isnan(n) else round(n) for n in self.effective_labels]}

    def _notes(self) -> list[str]:
        pairs = self.model.about.predicted.items()
        notes = ["Predictions: " + ", ".join(f"{guess} for {gold}" for gold, guess in pairs) + "."]
        if self.method == "naive":
            notes.append(
                "The naive method treats predictions as data. Its estimates may be biased, and "
                "its p-values and intervals are not valid."
            )
        elif self.method != "labeled":
            notes.append("eff. labels: how many labels alone would be as precise.")
        names = np.array(self.model.exog_names)[np.isinf(self.bse)].tolist()
        if names:
            unit = "cluster" if self.n_clusters else "row"
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            notes.append(
                f"Infinite intervals: {', '.join(names[:5])}{more}. Each rests on a single "
                f"{unit} in one of this method's fits, so its variance cannot "
                f"be estimated. Label more {unit}s of that kind, or merge levels."
            )
        return notes
