"""A worker of a joined cluster is promised to need only Ray and torch."""

import subprocess
import sys

# Ray brings the first two, and Paceline sends the others along.
AVAILABLE = {"filelock", "psutil", "cloudpickle", "paceline", "pynvml", "threadpoolctl"}
PRINT_LOADED_PACKAGES = """
import sys
before = set(sys.modules)
import paceline.cluster.agent, paceline.cluster.autoscaling, paceline.cluster.multi_node, paceline.cluster.tasks
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


def test_the_code_that_runs_on_a_worker_loads_no_other_library():
    result = subprocess.run([sys.executable, "-c", PRINT_LOADED_PACKAGES], capture_output=True, text=True, check=True)
    loaded = {name for name in result.stdout.split() if not name.startswith("_")}
    assert loaded <= AVAILABLE
