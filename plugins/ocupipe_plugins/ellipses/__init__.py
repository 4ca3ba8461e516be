"""Ways to fit an ellipse to points."""

from __future__ import annotations

from pydantic import Field

from ocupipe import Array, Ellipse, Plugin


class Direct(Plugin):
    """Direct least squares (Fitzgibbon, Pilu and Fisher, 1999)."""

    kind = "ellipse"
    name = "direct"

    def fit(self, points: Array) -> Ellipse | None:
        from ocupipe_plugins.ellipses.fitting import fit_direct

        return fit_direct(points)


class Ransac(Plugin):
    """Least squares over the largest set of points that agree. `tolerance` is a share of the points' radius."""

    kind = "ellipse"
    name = "ransac"

    tolerance: float = Field(default=0.04, gt=0)
    trials: int = Field(default=50, ge=1, le=100_000)

    def fit(self, points: Array) -> Ellipse | None:
        from ocupipe_plugins.ellipses.fitting import fit_ransac

        return fit_ransac(points, self.tolerance, self.trials)
