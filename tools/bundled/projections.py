"""Fit the projections of aed_daemon.features.projection."""

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from aed_daemon.classification.conditions import CONDITIONS
from tools.bundled.corpus import UNLABELLED

DIMENSION = 384
# The weight of the identity. With less, the whitening fits the corpus's classes too closely.
WCCN_SHRINKAGE = 2.0


def fit_wccn(vectors, labels):
    """The matrix that whitens the pooled within-class covariance."""
    groups = (vectors[labels == label] for label in sorted(set(labels) - {UNLABELLED}))
    centred = np.concatenate([group - group.mean(axis=0) for group in groups])
    covariance = np.cov(centred.T)
    covariance += WCCN_SHRINKAGE * covariance.diagonal().mean() * np.eye(len(covariance))
    matrix = linalg.inv(linalg.cholesky(covariance))
    return matrix / (centred @ matrix).std()


def write_projection(path, clips, rows):
    """`office` is left out, so that it can measure users' own classes."""
    rows = [x for x in rows if clips[x.clip_index].collection != "office" and not x.other_label]
    embeddings = np.array([row.features.embedding for row in rows])
    conditions = np.array([row.features.condition for row in rows])
    labels = np.array([clips[row.clip_index].label for row in rows])
    means = {name: embeddings[conditions == name].mean(axis=0) for name in CONDITIONS}
    for name, mean in means.items():
        embeddings[conditions == name] -= mean
    # Units are standardized only in part, because the rarely active ones are noisy.
    std = embeddings.std(axis=0)
    gains = 1 / (std + 0.3 * np.median(std))
    _, _, components = randomized_svd(embeddings[::2] * gains, DIMENSION, n_iter=2, random_state=0)
    arrays = {"pca": (gains[:, None] * components.T).astype(np.float16)}
    vectors = embeddings @ arrays["pca"].astype(np.float32)
    for name, mean in means.items():
        wccn = fit_wccn(vectors[conditions == name], labels[conditions == name])
        arrays |= {f"{name}_mean": mean, f"{name}_wccn": wccn.astype(np.float16)}
    np.savez_compressed(path, **arrays)
