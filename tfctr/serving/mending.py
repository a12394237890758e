"""Take over a running server from the `models.config` of tfctr 0.1, which listed the versions to load.

If a label had been moved to a version before the server loaded it, that server is stuck: it rejects every
config with that label, and still serves the version before. A healthy server looks the same from here.
"""

import time
from collections.abc import Collection
from pathlib import Path

from tfctr.serving import archive, deployment_files
from tfctr.serving.deployment_files import Deployment
from tfctr.serving.folders import number_of, numbered
from tfctr.terminal import logger


def stuck_version(directory: Path, old: Deployment, listed: Collection[int]) -> int | None:
    """The version that a stuck server would be serving, and that a healthy one has not loaded."""
    highest = max(old.labels.values(), default=0)
    earlier = [number for number in map(number_of, numbered(directory)) if number < highest]
    return earlier[-1] if earlier and earlier[-1] not in listed else None


def free_stuck_server(directory: Path, old: Deployment, stuck_at: int) -> None:
    """For one poll, offer a config that only a stuck server accepts. It then loads the newer versions."""
    highest = max(old.labels.values())
    labels = {label: stuck_at if number == highest else number for label, number in old.labels.items()}
    logger.warning(
        f"Updating the deployment files that an earlier tfctr wrote in {directory}. "
        "If its server then does not serve the newest version, restart that once."
    )
    deployment_files.write_config(directory, old.name, labels)
    time.sleep(archive.POLL_SECONDS)
