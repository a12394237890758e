"""Ratings and amounts: any number, whose mean is predicted."""

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.tasks.base import Task, Tensor


class Regression(Task):
    name, loss_name = "regression", "squared error"
    training_loss_name = importance_name = "RMSE"
    standardises_labels, fused_loss = True, "squared"

    def row_losses(self, labels: Tensor, scores: Tensor) -> Tensor:
        return (scores - labels) ** 2

    def shown_training_loss(self, loss: float, label_scale: float) -> float:
        return loss**0.5 * label_scale

    def loss(self, scored: Chunk) -> float:
        return self.importance_loss(scored) ** 2

    def importance_loss(self, scored: Chunk) -> float:
        return metrics.rmse(scored["labels"], scored["predictions"], scored.get("weights"))

    def measures(self, scored: Chunk) -> dict[str, float]:
        mae = metrics.mae(scored["labels"], scored["predictions"], scored.get("weights"))
        return {"rmse": self.importance_loss(scored), "mae": mae}
