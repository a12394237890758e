"""When to stop training."""

import math
from dataclasses import dataclass


@dataclass
class EarlyStopping:
    """Follows the validation loss. Training is `done` after `patience` checks with no real gain."""

    patience: float
    best: float = math.inf
    checks_without_gain: int = 0

    def improved(self, loss: float) -> bool:
        """Record a check, and say whether it is the best so far."""
        real_gain = loss < self.best * (1 - 1e-5)
        self.checks_without_gain = 0 if real_gain else self.checks_without_gain + 1
        better, self.best = loss < self.best, min(loss, self.best)
        return better

    @property
    def done(self) -> bool:
        return self.checks_without_gain >= self.patience
