"""A reference as the prior of a slide's components, and the names that it gives them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from .constants import CONSTANTS
from .mixture import Mixture
from .profiles import Floats, Types, normalised, platform_factors

# A gene tells two types apart only by what exceeds this many standard errors.
_STANDARD_ERRORS = 3
# Genes vary together, so two halves of one type can differ by this many times their summed variances.
_CORRELATED = 1.12
_OWN_WINDOWS = 5
_ONE_TYPE = 0.85
_LEAST_CORRELATION = 0.5
# Above this, the ambient share is measured too roughly to say which types it hides.
_MOST_AMBIENT = 0.8


@dataclass(frozen=True)
class Prior:
    """Types on the genes that they share with a sample."""

    profiles: Floats
    """Types × shared genes."""
    errors: Floats
    """Their variances."""
    shared: NDArray[np.bool_]
    frequencies: Floats
    """Of all the sample's genes."""
    listed: NDArray[np.bool_]
    """Types × shared genes: the markers, if lists of them are what is known."""

    @classmethod
    def of(cls, types: Types, genes: NDArray[np.intp], frequencies: Floats) -> "Prior":
        """Restrict a reference to some of the slide's genes."""
        numbers = types.numbers[genes]
        profiles, errors = types.profiles[:, numbers[numbers >= 0]], types.errors[:, numbers[numbers >= 0]]
        totals = profiles.sum(axis=1, keepdims=True) + np.float32(1e-15)
        listed = profiles[:0] > 0 if types.listed is None else types.listed[:, numbers[numbers >= 0]]
        return cls(profiles / totals, errors / totals**2, numbers >= 0, frequencies, listed)

    def merged(self, ties: NDArray[np.int32]) -> "Prior":
        """Return the mean profile of each set of tied types."""
        profiles = tied_sets(ties) @ self.profiles
        return replace(self, profiles=profiles, errors=0 * profiles)

    def marked(self, window_depth: float) -> Mixture:
        """Return a component for each marker list, which is rich in its genes, and last the slide's average."""
        n = len(self.profiles)
        ratios = np.ones((len(self.shared), n + 1), np.float32)
        ratios[self.shared, :-1] = np.where(self.listed.T, 1 / CONSTANTS.unlisted, CONSTANTS.unlisted)
        ratios /= self.frequencies @ ratios
        return Mixture(ratios, np.full(n + 1, 1 / (n + 1)), self.frequencies, CONSTANTS.ambient, window_depth)

    @property
    def overlap(self) -> float:
        """The shared genes' part of the molecules."""
        return float(self.frequencies[self.shared].sum())

    def sole_type(self) -> Floats:
        """Return the share of the one type that the slide's average is, and zero for the others or if there is none."""
        if self.shared.sum() < 2:
            return np.zeros(len(self.profiles))
        observed, shares = normalised(self.frequencies[self.shared]), np.ones(len(self.profiles), np.float32)
        # All common genes count alike, so that the platform's factors on a few do not decide.
        for _ in range(300):
            expected = shares @ self.profiles
            weights = 1 / (expected + np.float32(1 / len(expected)))
            # The power overshoots, since near a corner these steps converge slowly.
            shares *= (self.profiles @ (weights * observed / expected) / (self.profiles @ weights)) ** 1.5
        # The nearest of some foreign types is no match.
        own, other = (np.log(values) - np.log(values).mean() for values in (observed, self.profiles[shares.argmax()]))
        resembles = own @ other >= _LEAST_CORRELATION * np.sqrt((own @ own) * (other @ other))
        return normalised(shares) * (normalised(shares) >= _ONE_TYPE) * resembles

    def ratios(self, shares: Floats, platform: float) -> Floats:
        """Return genes × types over the slide's average, with this power of the platform's factors."""
        observed = normalised(self.frequencies[self.shared])
        factors = platform_factors(self.profiles, observed, shares, platform)
        ratios = np.ones((len(self.shared), len(self.profiles)), np.float32)
        ratios[self.shared] = (normalised(self.profiles * factors) / observed).T
        return ratios

    def molecules(self, window_depth: float) -> float:
        """Return the molecules' worth of evidence on which a name rests. More would trust the reference's errors."""
        return max(CONSTANTS.naming, self.overlap * window_depth)

    def names(self, observed: Floats, model: Mixture, types: Floats) -> Floats:
        """Return components × types: the belief that a typical window of each component would give under `types`."""
        weights, counts = replace(model, ratios=types).weights[self.shared], observed[self.shared]
        # A type keeps its own name until a few windows' molecules say otherwise.
        own = normalised((self.frequencies[:, None] * types)[self.shared].T).T * np.float32(
            _OWN_WINDOWS * self.molecules(model.window_depth)
        )
        counts[:, : own.shape[1]] += own
        mean = counts.T @ weights / (counts.sum(axis=0)[:, None] + 1)
        return softmax(self.molecules(model.window_depth) * mean, axis=1)

    def ties(self, window_depth: float, ambient: float = 0) -> NDArray[np.int32]:
        """Return each type's number among the sets that differ too little, beyond the errors of their profiles."""
        ambient = min(ambient, _MOST_AMBIENT)
        factors = platform_factors(
            self.profiles,
            normalised(self.frequencies[self.shared]),
            normalised(np.ones(len(self.profiles))),
            CONSTANTS.platform,
        )
        units = factors / (self.profiles @ factors)[:, None]
        profiles, errors = self.profiles * units, self.errors * units**2
        roots, types = np.sqrt(profiles), np.arange(len(profiles))
        likeness = roots @ roots.T - 2 * np.eye(len(types))
        pairs, mixed = [], (1 - ambient) * profiles + ambient * profiles.mean(axis=0)
        for near in np.argsort(-likeness, axis=1)[:, : min(2, len(types) - 1)].T:
            scale = mixed + mixed[near]
            squares, noise = (profiles - profiles[near]) ** 2 / scale, (errors + errors[near]) / scale
            # A difference may lie in a few clear genes, or in many that each could be chance.
            by_gene = np.maximum(squares - _STANDARD_ERRORS**2 * noise, 0).sum(axis=1)
            chance = _CORRELATED * noise.sum(axis=1) + _STANDARD_ERRORS * np.sqrt(2 * (noise**2).sum(axis=1))
            nats = self.molecules(window_depth) * (1 - ambient) ** 2 * np.maximum(by_gene, squares.sum(axis=1) - chance)
            pairs.append(np.array([types, near])[:, nats < CONSTANTS.tie + 0.6 * ambient])
        edges = np.hstack(pairs)
        return connected_components(coo_matrix((np.ones(edges.shape[1]), edges), likeness.shape), directed=False)[1]


def tied_sets(ties: NDArray[np.int32]) -> Floats:
    """Return sets × types, in which the types of a set have equal parts."""
    return normalised(np.equal.outer(np.arange(ties.max() + 1), ties).astype(np.float32))
