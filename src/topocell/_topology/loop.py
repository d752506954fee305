"""The loop of points behind a bar."""

import numpy as np
import shapely
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import cKDTree

from .lines import Lines, entry_order
from .presentation import Presentation

_STEPS = 6
_SLACK = 1.2  # times the least area, that a loop of shorter edges may enclose


def tight_loop(
    module: Presentation, lines: Lines, closing_edge: int, birth: float, time: float, death: float
) -> tuple[np.ndarray, float]:
    """Return the innermost points around a bar's void, in order, and the time at which they are joined.

    Where a loop first closes it may lie far from the void, and it shrinks as further edges enter. This is the
    earliest that is about as small as at `time`.
    """
    first = _first_loop(module, lines, closing_edge)
    if (centre := _void(module, lines, first, death)) is None:
        return first, birth
    loop, least = (first, birth), None
    for moment in np.linspace(time, birth, _STEPS):
        face = _face(module.xy[lines.point_values <= moment], moment, centre)
        if face is None or face.area > _SLACK * (least := least or face.area):
            break
        loop = cKDTree(module.xy).query(shapely.get_coordinates(face)[:-1])[1], float(moment)
    return loop


def _void(module: Presentation, lines: Lines, loop: np.ndarray, death: float) -> np.ndarray | None:
    """Return the emptiest place within the cycles that end a bar or, if it never ends, within its first loop."""
    xy = module.xy[lines.point_values < death]
    corners = shapely.get_coordinates(shapely.delaunay_triangles(shapely.multipoints(xy))).reshape(-1, 4, 2)[:, :3]
    cycles, times = entry_order(lines.graded_cycles, 0.0, np.inf)
    starts, places = module.cycle_starts, corners.mean(axis=1)
    fillings = [module.edges[module.cycle_edges[starts[c] : starts[c + 1]]] for c in cycles[times == death]]
    within = [_within(places, module.xy[edges]) for edges in fillings or [np.c_[loop, np.roll(loop, 1)]]]
    places = places[np.any(within, axis=0)]
    return places[cKDTree(xy).query(places)[0].argmax()] if len(places) else None


def _within(places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Tell around which places a cycle, given as edges × ends × (x, y), winds an odd number of times."""
    odd, (x, y) = np.zeros(len(places), bool), places.T
    for (ax, ay), (bx, by) in edges:
        odd ^= ((ay > y) != (by > y)) & (((bx - ax) * (y - ay) > (by - ay) * (x - ax)) == (by > ay))
    return odd


def _face(xy: np.ndarray, radius: float, centre: np.ndarray) -> shapely.Polygon | None:
    """Return the least polygon around a place that the Delaunay edges up to a length form."""
    edges = shapely.get_parts(shapely.delaunay_triangles(shapely.multipoints(xy), only_edges=True))
    faces = shapely.get_parts(shapely.polygonize(edges[shapely.length(edges) <= radius * (1 + 1e-12)]))
    return next((shapely.Polygon(face.exterior) for face in faces[shapely.intersects_xy(faces, *centre)]), None)


def _first_loop(module: Presentation, lines: Lines, closing_edge: int) -> np.ndarray:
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
