"""Cluster normalisation, a remedy proposed for features that distract label-free probes."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import HDBSCAN
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from sklearn.utils.validation import check_is_fitted

from probebook.probes.inputs import Floats, Labels, as_pairs, check_both_labels, check_count
from probebook.probes.normalisation import Normalisation

_OUTLIER = -1  # HDBSCAN's label for a pair in no cluster.


class ClusterNormalisation(TransformerMixin, BaseEstimator):
    """Normalise each side of the pairs within each cluster of midpoints (arXiv 2407.18712).

    Put it before a probe, as in `make_pipeline(pb.ClusterNormalisation(), pb.CCS())`. HDBSCAN
    clusters the training pairs, and its outliers keep the global statistics. A new pair goes with
    the training pair whose midpoint is nearest. It learns nothing from labels.

    Args:
        min_cluster_size: The fewest pairs that HDBSCAN calls a cluster.

    Attributes:
        labels_: Each training pair's cluster, or −1 for an outlier.
    """

    def __init__(self, *, min_cluster_size: int = 5) -> None:
        self.min_cluster_size = min_cluster_size

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters and their statistics."""
        check_count("min_cluster_size", self.min_cluster_size)
        pairs = as_pairs(X)
        check_both_labels(y)
        # The statistics of all the pairs serve for the outliers, and for finding the clusters.
        self._normalisations = {_OUTLIER: Normalisation.of(pairs)}
        self._midpoints = self._midpoints_of(pairs)
        clustering = HDBSCAN(self.min_cluster_size, metric="precomputed", copy=False)
        self.labels_: Labels = clustering.fit_predict(pairwise_distances(self._midpoints))
        for label in set(self.labels_) - {_OUTLIER}:
            self._normalisations[label] = Normalisation.of(pairs[self.labels_ == label])
        return self

    def transform(self, X: Any) -> Floats:
        """Return the normalised pairs, in the shape of `X`."""
        check_is_fitted(self)
        pairs = as_pairs(X)
        nearest = pairwise_distances_argmin(self._midpoints_of(pairs), self._midpoints)
        labels = self.labels_[nearest]
        normalised = np.empty_like(pairs)
        for label in set(labels):
            members = labels == label
            normalised[members] = self._normalisations[label](pairs[members])
        return normalised.reshape(np.shape(X))

    def _midpoints_of(self, pairs: Floats) -> Floats:
        return self._normalisations[_OUTLIER](pairs).mean((1, 2))
