"""Spectral clustering of a graph of nearest neighbours, with the number of clusters chosen by modularity.

The clusters are those of Ng, Jordan and Weiss 2001, and modularity is Newman and Girvan's, 2004.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isqrt
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh, qr
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from clozekit.runtime.review import Vectors

Clusters = NDArray[np.intp]
"""Each row's cluster, or `NONE`."""
NONE = -1

MOST_NODES = 3000
"""The graph is dense. Any further rows join the cluster of their nearest nodes."""
_NEIGHBOURS = 20
_WORDS_WEIGHT = 0.25
_MOST_CLUSTERS = 50
_VOTERS = 7


@dataclass(frozen=True)
class NeighbourGraph:
    nodes: Vectors
    """The first rows' vectors: centred, and of length 1."""
    centre: Vectors
    edges: NDArray[np.float32]
    """For two nodes, how many of them have the other among their nearest neighbours."""

    @classmethod
    def of(cls, vectors: Vectors, texts: Sequence[str] = ()) -> Self:
        """Return the graph of the first `MOST_NODES` rows, which must be in a random order.

        Given those rows' `texts`, the ones that share words are nearer.
        """
        centre = vectors.mean(0, dtype=np.float32)
        nodes = normalize(vectors[:MOST_NODES] - centre)
        similarities = nodes @ nodes.T
        with suppress(ValueError):  # No two texts share a word.
            words = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts)
            similarities += _WORDS_WEIGHT * (words @ words.T).toarray()
        np.fill_diagonal(similarities, -np.inf)
        edges = np.zeros(similarities.shape, np.float32)
        np.put_along_axis(edges, _largest(similarities, min(_NEIGHBOURS, isqrt(len(nodes)))), 1, axis=1)
        return cls(nodes, centre, edges + edges.T)

    def neighbour_means(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return for each node the mean of its neighbours' values."""
        return self.edges @ values / self.edges.sum(1)

    def closure(self, members: NDArray[np.bool_]) -> float:
        """Return the share of these nodes' edges that stay among them."""
        return float(self.edges[np.ix_(members, members)].sum() / self.edges[members].sum())

    def clusters(self, members: NDArray[np.bool_], count: int | None) -> Clusters:
        """Return `count` clusters of the `members`, or else the number with the highest modularity.

        Degrees are those in the whole graph, so a few members are not cut finer than all nodes would be.
        """
        clusters = np.full(len(members), NONE)
        if not members.any():
            return clusters
        edges, degrees = self.edges[np.ix_(members, members)], self.edges.sum(1)[members]
        size, sparse = len(edges), csr_array(edges)
        most = min(count, size) if count else int(np.clip(size // 3, 1, _MOST_CLUSTERS))
        scaled = edges / np.sqrt(np.outer(degrees, degrees))
        spectrum = eigh(scaled, subset_by_index=[size - most, size - 1])[1][:, ::-1]

        def modularity(labels: Clusters) -> float:
            indicators = np.eye(labels.max() + 1)[labels]
            inside = (indicators * (sparse @ indicators)).sum()
            return float(inside - ((degrees @ indicators) ** 2).sum() / total)

        total, counts = self.edges.sum(), [most] if count else range(1, most + 1)
        clusters[members] = max((_k_means(spectrum[:, :each]) for each in counts), key=modularity)
        return clusters

    def extended(self, clusters: Clusters, vectors: Vectors) -> Clusters:
        """Return the clusters of all the rows, given those of the nodes."""

        def votes() -> Iterator[Clusters]:
            for start in range(len(self.nodes), len(vectors), MOST_NODES):
                similarities = (vectors[start : start + MOST_NODES] - self.centre) @ self.nodes.T
                voters = clusters[_largest(similarities, _VOTERS)] - NONE
                yield np.array([np.bincount(row).argmax() for row in voters]) + NONE

        return np.concatenate([clusters, *votes()])


def _largest(similarities: Vectors, count: int) -> NDArray[np.intp]:
    """Return the columns of each row's `count` largest values."""
    return np.argpartition(similarities, -count, axis=1)[:, -count:]


def _k_means(spectrum: Vectors) -> Clusters:
    """Return a cluster for each column. They start at the pivots of QR, so that nothing is left to chance."""
    points, count = normalize(spectrum), spectrum.shape[1]
    pivots = qr(spectrum.T, mode="r", pivoting=True)[1][:count]
    return KMeans(count, init=points[pivots], n_init=1).fit_predict(points)
