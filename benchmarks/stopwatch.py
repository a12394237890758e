"""Run a command, then print its seconds and peak memory as JSON: stopwatch.py COMMAND...

A child's peak counts that of the process it came from, so commands are started from this small one.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print("\nmeasured:", json.dumps({"seconds": time.perf_counter() - start, "peak_bytes": peak}))
    sys.exit(os.waitstatus_to_exitcode(status))
