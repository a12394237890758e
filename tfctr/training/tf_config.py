"""The workers that the environment variable TF_CONFIG names."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from tfctr.errors import InputError

# SageMaker and Kubeflow call the chief "master", a name that TensorFlow's strategy refuses.
_ROLES = {"chief": "chief", "master": "chief", "worker": "worker"}


@dataclass(frozen=True)
class Workers:
    addresses: dict[str, list[str]]  # by "chief" and "worker"
    role: str  # of this process
    index: int  # among those of its role

    @property
    def number(self) -> int:
        """This process's place among all, where the one that publishes is 0."""
        return self.index + (self.role == "worker" and "chief" in self.addresses)


def read_workers() -> Workers | None:
    """None if this process works alone."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        jobs = {name: tasks for name, tasks in config.get("cluster", {}).items() if len(tasks)}
        task = config.get("task", {})
        role, index = task.get("type", "worker"), int(task.get("index", 0))
        others = sorted({*jobs, role} - set(_ROLES))
    except (ValueError, TypeError, AttributeError):
        raise _malformed() from None
    if others:
        raise InputError(
            f'TF_CONFIG has the role "{others[0]}". tfctr trains with a chief (or master) and workers only: '
            "each holds the whole model, and the chief evaluates it. Start the job without the other roles."
        )
    if not all(isinstance(tasks, list | dict) for tasks in jobs.values()):
        raise _malformed()
    if len(jobs.get("chief", [])) + len(jobs.get("master", [])) > 1:
        raise InputError("TF_CONFIG has more than one chief or master. Make the others workers.")
    if sum(map(len, jobs.values())) < 2 and index == 0 and (not jobs or role in jobs or not task):
        return None
    if not {"type", "index"} <= set(task) or not 0 <= index < len(jobs.get(role, [])):
        raise _malformed()
    return Workers({_ROLES[name]: tasks for name, tasks in jobs.items()}, _ROLES[role], index)


def _malformed() -> InputError:
    return InputError(
        'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
        '"task": {"type": "worker", "index": 0}}, whose task is a chief or a worker of the cluster.'
    )
