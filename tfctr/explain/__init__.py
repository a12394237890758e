"""Looking inside a trained model: the parts of a score, what matters over a log, and the vectors."""

from tfctr.explain.embeddings import get_embeddings, set_embeddings
from tfctr.explain.importance import permutation_importance
from tfctr.explain.parts import Contributions, can_split, contributions, explain_rows, pair_strengths
from tfctr.explain.retrieval import Retriever, top_k, top_k_metrics
from tfctr.explain.summary import Summary, summarize

__all__ = [
    "Contributions",
    "Retriever",
    "Summary",
    "can_split",
    "contributions",
    "explain_rows",
    "get_embeddings",
    "pair_strengths",
    "permutation_importance",
    "set_embeddings",
    "summarize",
    "top_k",
    "top_k_metrics",
]
