"""What the prediction-powered models share: from a sample and settings to results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from sm_ppi.debias.estimate import Estimate
from sm_ppi.debias.methods import at_fixed_weight, labeled_only, naive, tuned
from sm_ppi.debias.settings import Settings, checked_settings
from sm_ppi.equations.base import LeastSquares
from sm_ppi.numerics.linalg import whitening
from sm_ppi.results.coefficients import CoefficientWrapper
from sm_ppi.results.ppi import PPIResults
from sm_ppi.sampling.absorb import absorbed_parts
from sm_ppi.sampling.design import Parts, parts_of, require_clusters
from sm_ppi.sampling.labeling import estimated_probabilities
from sm_ppi.sampling.model import SampleModel
from sm_ppi.sampling.randomness import require_even_missingness, require_random_labels
from sm_ppi.sampling.sample import Sample

Solved = tuple[PPIResults, Parts, Estimate]


class PPIModel(SampleModel):
    _results_class: ClassVar[type[PPIResults]] = PPIResults
    equation = LeastSquares()

    def _adopt(self, sample: Sample) -> None:
        super()._adopt(sample)
        if not sample.absorbed:  # refuse collinear terms now rather than when fitting
            whitening(self.exog, sample.gold.weights, sample.about.regressors)
        if sample.about.label_prob == "estimate" and sample.label_prob is None:
            self._sample = replace(sample, label_prob=estimated_probabilities(sample))

    def fit(
        self,
        method: str = "tuned",
        *,
        lam: float | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
    ) -> Any:
        """Estimate the coefficients.

        Parameters
        ----------
        method
            ``"tuned"`` weighs the predictions as their quality allows. ``"ppi"`` is the original
            estimator. ``"labeled"`` ignores the predictions. ``"naive"`` treats them as data.
        lam
            The weight of the predictions in ``"ppi"``; 1 by default.
        cov_type
            ``"HC3"`` (the default, except that ``absorb`` clusters on its first factor),
            ``"HC0"``, ``"cluster"``, or ``"nonrobust"`` for the two baselines.
        cov_kwds
            ``{"groups": ids}``: a column's name, or an array over all rows.
        use_t
            Whether to use the t distribution; by default, unless ``cov_type="HC0"``.
        """
        return self._fit(self.equation, method, lam, cov_type, cov_kwds, use_t)

    def _fit(
        self,
        equation: LeastSquares,
        method: str,
        lam: float | None,
        cov_type: str | None,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
    ) -> Any:
        settings, groups = checked_settings(self.about, method, lam, cov_type, cov_kwds, use_t)
        sample = self.sample
        if groups is not None:
            sample = sample.origin.clustered(sample, groups)
        elif settings.clusters:
            sample = sample.origin.coded(sample, *sample.absorbed[0], settings.clusters)
        return CoefficientWrapper(self._solve(equation, sample, settings)[0])

    def _solve(self, equation: LeastSquares, sample: Sample, settings: Settings) -> Solved:
        parts = self._parts(sample, settings)
        estimate = self._estimate(equation, parts, sample, settings)
        results = self._results_class(self, equation, sample, settings, parts, estimate)
        return results, parts, estimate

    def _parts(self, sample: Sample, settings: Settings) -> Parts:
        about = sample.about
        parts = parts_of(sample, sample.label_prob)
        if sample.absorbed:
            parts = absorbed_parts(parts, sample, settings.method)
        require_clusters(parts, settings.clusters or "")
        if settings.method in ("tuned", "ppi"):
            require_even_missingness(sample, sample.label_prob)
            if about.label_prob is None:
                require_random_labels(sample)
        n_fitted = about.n_unlabeled + parts.is_selected * about.n_labeled
        is_short = n_fitted < about.n_regressors + 2
        if is_short and (settings.method == "naive" or (settings.method == "ppi" and n_fitted)):
            raise ValueError(
                f"method={settings.method!r} fits the unlabeled rows, and there are only "
                f"{about.n_unlabeled}. Use method='tuned'."
            )
        return parts

    def _estimate(
        self, equation: LeastSquares, parts: Parts, sample: Sample, settings: Settings
    ) -> Estimate:
        if settings.method == "naive":
            return naive(equation, parts, settings.cov_type)
        if settings.method == "labeled" or not sample.about.n_unlabeled:
            return labeled_only(equation, parts, settings.cov_type)
        if settings.lam is None:
            return tuned(equation, parts, sample, settings.cov_type)
        return at_fixed_weight(equation, parts, sample, settings.lam, settings.cov_type)
