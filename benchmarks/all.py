"""Run every benchmark that needs no files from elsewhere. It takes about five hours on two cores."""

import subprocess
import sys
from pathlib import Path

failed = False
costs = ("startup", "overhead", "hook_cost", "trial_cost")
for name in (*costs, "shapes", "diagnoses", "attach", "accounts", "patches", "jobs", "fidelity", "gate", "scale"):
    print(f"\n== {name}", flush=True)
    failed |= subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")]).returncode != 0
sys.exit(failed)
