"""What this machine offers, and starting TensorFlow on it quietly."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
from pathlib import Path

import psutil

from tfctr.lazy import tf

_GPU_FILES = "dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so*"  # on Linux, and in Windows's WSL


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


def has_nvidia_gpu(root: Path = Path("/")) -> bool:
    """Whether a driver offers one, and the user has not hidden it. TensorFlow may still fail to use it."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and any(any(root.glob(pattern)) for pattern in _GPU_FILES)


def start_tensorflow(threads: int | None = None, bulk: bool = False) -> None:
    """Import TensorFlow quietly. It gets `threads` unless it has run an op, which fixes their number."""
    if "tensorflow" not in sys.modules:
        if bulk:  # Slices are scored side by side, which beats splitting each op among all the cores.
            os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(available_cpus() // 2, 1)))
        _import_tensorflow()
    if threads:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)


def has_one_tensorflow_thread() -> bool:
    threading = tf.config.threading
    return threading.get_intra_op_parallelism_threads() == threading.get_inter_op_parallelism_threads() == 1


def _import_tensorflow() -> None:
    """What it prints while it finds its devices is shown only if that fails, or if the user asks for it."""
    # Real errors arrive as exceptions.
    asked = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0"
    sys.stderr.flush()
    standard_error = os.dup(2)
    with tempfile.TemporaryFile() as noise:
        os.dup2(standard_error if asked else noise.fileno(), 2)
        collects = gc.isenabled()
        try:
            gc.disable()  # Collecting takes a fifth of the import's time, and finds next to nothing.
            tf.config.list_physical_devices()
        except BaseException:
            noise.seek(0)
            os.write(standard_error, noise.read())
            raise
        finally:
            if collects:
                gc.enable()
            os.dup2(standard_error, 2)
            os.close(standard_error)
    tf.get_logger().setLevel(logging.ERROR)
