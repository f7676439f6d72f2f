"""Functions of one number: the splines of joints and path points, and the curves of muscles."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.symbolic import where


class Curve(NamedTuple):
    """Cubic pieces, with a straight line before the first knot and after the last.

    Attributes:
        knots: in rising order.
        pieces: one more than there are knots. Each is (origin, value, slope, square, cube): a
            polynomial in the distance from its origin.
    """

    knots: tuple[Any, ...]
    pieces: tuple[tuple[Any, ...], ...]

    def __call__(self, x: Any) -> tuple[Any, Any, Any]:
        """The value at `x`, and its first and second derivatives."""
        origin, a, b, c, d = choose_piece([x >= knot for knot in self.knots], self.pieces)
        t = x - origin
        return a + t * (b + t * (c + t * d)), b + t * (2 * c + 3 * d * t), 2 * c + 6 * d * t

    def scaled(self, factor: float) -> "Curve":
        pieces = tuple((origin, *(factor * c for c in rest)) for origin, *rest in self.pieces)
        return Curve(self.knots, pieces)


def choose_piece(passed: Sequence[Any], pieces: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """The numbers of the piece after the last knot that has been `passed`."""
    chosen = pieces[0]
    for beyond, piece in zip(passed, pieces[1:], strict=True):
        chosen = [where(beyond, new, old) for new, old in zip(piece, chosen, strict=True)]
    return chosen


def line(slope: float, intercept: float) -> Curve:
    return Curve((), ((0.0, intercept, slope, 0.0, 0.0),))


def hermite(x: np.ndarray, y: np.ndarray, slopes: np.ndarray) -> Curve:
    """The curve that has the values `y` and these `slopes` at the knots `x`, all (knots,)."""
    width = np.diff(x)
    chord = np.diff(y) / width
    square = (3 * chord - 2 * slopes[:-1] - slopes[1:]) / width
    cube = (slopes[:-1] + slopes[1:] - 2 * chord) / width**2
    pieces = np.stack([x, y, slopes, np.append(square, 0), np.append(cube, 0)], 1).tolist()
    return Curve(tuple(x.tolist()), tuple(map(tuple, [[*pieces[0][:3], 0.0, 0.0], *pieces])))


def cubic_spline(x: np.ndarray, y: np.ndarray) -> Curve:
    """The spline of Forsythe, Malcolm and Moler through points, which is OpenSim's SimmSpline.

    At each end, its third derivative is that of the cubic through the four nearest points.
    """
    width, n = np.diff(x), len(x)
    chord = np.diff(y) / width
    if n == 2:
        return line(chord.item(), y[0] - chord.item() * x[0])
    # The unknowns are the slopes. Inner rows make the second derivative continuous.
    matrix, wanted = np.zeros((n, n)), np.zeros(n)
    for i, (left, right) in enumerate(itertools.pairwise(width), 1):
        matrix[i, i - 1 : i + 2] = right, 2 * (left + right), left
        wanted[i] = 3 * (right * chord[i - 1] + left * chord[i])
    second = np.diff(chord) / (x[2:] - x[:-2])
    third = np.diff(second) / (x[3:] - x[:-3]) if n > 3 else np.zeros(1)
    matrix[0, :2] = matrix[-1, -2:] = 1
    for end in (0, -1):
        wanted[end] = 2 * chord[end] + third[end] * width[end] ** 2
    return hermite(x, y, np.linalg.solve(matrix, wanted))


def rounded_corners(
    points: Sequence[tuple[float, float, float]], curviness: Sequence[float], pieces: int
) -> Curve:
    """Approximate the quintic Bezier curves of Millard et al. (2013).

    Args:
        points: (x, y, slope). Each Bezier curve rounds the corner between two points' tangents.
        curviness: from 0 to 1, for each corner.
        pieces: how many cubics stand for each corner.
    """
    u = np.linspace(0, 1, pieces + 1)[1:, None]
    knots = [np.array(points[:1])]
    for (start, end), amount in zip(itertools.pairwise(points), curviness, strict=True):
        (x0, y0, slope0), (x1, y1, slope1) = start, end
        x = (x0 + x1) / 2
        if abs(slope0 - slope1) > 1e-8:
            x = (y1 - y0 + slope0 * x0 - slope1 * x1) / (slope0 - slope1)
        if not x0 < x < x1:
            raise ValueError("the tangents of a muscle's curve do not meet between its points")
        corner, first, last = np.array([[x, y1 + slope1 * (x - x1)], [x0, y0], [x1, y1]])
        near, far = (p + (0.1 + 0.8 * amount) * (corner - p) for p in (first, last))
        control = [first, near, near, far, far, last]
        while len(control) > 2:  # de Casteljau's algorithm leaves the tangent
            control = [a + u * (b - a) for a, b in itertools.pairwise(control)]
        tangent = control[1] - control[0]
        knots.append(np.column_stack([control[0] + u * tangent, tangent[:, 1] / tangent[:, 0]]))
    return hermite(*np.concatenate(knots).T)
