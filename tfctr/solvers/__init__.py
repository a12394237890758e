"""Fused CPU training for Linear, FM and FFM."""

from tfctr.solvers.fitting import fit
from tfctr.solvers.fused import FusedSolver, applies_to

__all__ = ["FusedSolver", "applies_to", "fit"]
