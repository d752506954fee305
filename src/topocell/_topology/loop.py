"""The loop of points behind a bar."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from .lines import Lines, entry_order
from .presentation import Presentation


def shortest_loop(module: Presentation, lines: Lines, closing_edge: int) -> np.ndarray:
    """Return the points, in order, of the shortest loop that an edge closes when it enters the line of shift 0.

    By the elder rule, every loop that this edge closes lives at least as long as the edge's bar.
    """
    order = entry_order(lines.graded_edges, 0.0, np.inf)[0]
    earlier = order[: np.argmax(order == closing_edge)]
    graph = csr_matrix((module.edge_radii[earlier], module.edges[earlier].T), shape=(len(module.xy),) * 2)
    start, end = module.edges[closing_edge]
    previous = dijkstra(graph, directed=False, indices=start, return_predecessors=True)[1]
    path = [end]
    while path[-1] != start:
        path.append(previous[path[-1]])
    return np.array(path)
