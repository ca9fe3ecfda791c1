"""Turn contrast pairs into plain rows, for estimators that know nothing of pairs."""

from typing import Any, Self

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from probebook.probes.baselines import contrasts
from probebook.probes.inputs import Floats, as_pairs, check_both_labels
from probebook.probes.normalisation import Normalisation


class Displacements(TransformerMixin, BaseEstimator):
    """Turn pairs into the normalised displacements φ⁺ − φ⁻, `(n, d)`, averaged over templates.

    Put it before `GPP`, or any other classifier of rows, as in
    `make_pipeline(pb.Displacements(), pb.GPP())`. Without the normalisation, what the answer words
    add to every pair swamps the truth. It learns nothing from labels.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each side's mean and deviation."""
        self.normalisation_ = Normalisation.of(as_pairs(X))
        check_both_labels(y, most=1)  # A classifier with a threshold copes with uneven shares.
        return self

    def transform(self, X: Any) -> Floats:
        """Return one row for each pair."""
        check_is_fitted(self)
        return contrasts(self.normalisation_(as_pairs(X))).mean(1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags
