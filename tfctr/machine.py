"""What this machine offers, and starting TensorFlow on it quietly."""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path

import psutil


def available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # psutil does not see a container's limit.
        free = min(
            free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss
        )
    return free


def has_bfloat16() -> bool:
    import llvmlite.binding

    features = llvmlite.binding.get_host_cpu_features()
    return bool(features.get("avx512bf16") or features.get("amx-bf16"))


def start_tensorflow(threads: int | None = None, bulk: bool = False) -> None:
    """Import TensorFlow and find its devices. What it prints meanwhile is shown only if that fails."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Real errors arrive as exceptions.
    if threads:
        os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(threads)
    elif bulk:  # Slices are scored side by side, which beats splitting each op among all the cores.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(available_cpus() // 2, 1)))
    sys.stderr.flush()
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as noise:
        os.dup2(noise.fileno(), 2)
        try:
            import tensorflow as tf

            tf.config.list_physical_devices()
        except BaseException:
            noise.seek(0)
            os.write(standard_error, noise.read())
            raise
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
    tf.get_logger().setLevel(logging.ERROR)
