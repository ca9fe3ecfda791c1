"""LDA beside scikit-learn's, and how its cost grows with the rows and with the width."""

import numpy as np
from measure import report, seconds
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from probebook.probes.baselines import LDA


def fit_call(estimator, rows, width):
    """A call that fits the estimator to statements whose features are correlated."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    X = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 20)) @ rng.normal(size=(20, width))
    X += y[:, None] * rng.normal(size=width)
    return lambda: estimator.fit(X, y)


def main():
    sizes = [(300, 400), (300, 4096), (3000, 400), (3000, 4096)]
    usual, wider, longer, both = seconds(*(fit_call(LDA(), *size) for size in sizes))
    report("LDA on 300 rows in 400 dimensions, and in 4,096", usual, wider)
    report("LDA in 400 dimensions on 300 rows, and on 3,000", usual, longer)
    report("LDA in 4,096 dimensions on 300 rows, and on 3,000", wider, both)
    plain = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    for width, ours in ((400, usual), (4096, wider)):
        (theirs,) = seconds(fit_call(plain, 300, width), repeats=1)
        report(f"LDA on 300 × {width:,}, and scikit-learn's", ours, theirs)


if __name__ == "__main__":
    main()
