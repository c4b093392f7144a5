"""A user's program, written against release 57b35e8. It uses what that release added to the API. Never edit it.

It works in the current folder, and leaves a study of every command in ./home and its JSON in ./json.
Two more studies are interrupted, as by Ctrl+C.
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import paceline

TRAIN = """\
import time, torch
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for (rows,) in DataLoader(TensorDataset(torch.randn(240, 8)), batch_size=4):
    model.register_forward_hook(lambda *_: time.sleep(0.0004))
    optimizer.zero_grad()
    model(rows).square().mean().backward()
    optimizer.step()
    time.sleep(0.001)
"""
TIDY = TRAIN.replace("    model.register_forward_hook(lambda *_: time.sleep(0.0004))\n", "")
IDEA = """\
--- a/train.py
+++ b/train.py
@@ -6,3 +6,2 @@
 for (rows,) in DataLoader(TensorDataset(torch.randn(240, 8)), batch_size=4):
-    model.register_forward_hook(lambda *_: time.sleep(0.0004))
     optimizer.zero_grad()
"""
JOB = """\
import time, torch
import torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(60):
    if dist.get_rank() == 1:
        time.sleep(0.03)
    optimizer.zero_grad()
    model(torch.ones(4, 8)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
"""
PACELINE = [sys.executable, "-c", "from paceline.cli import main; main()"]


def interrupt(study, *words):
    """Press Ctrl+C once the study has begun its fourth run."""
    with subprocess.Popen([*PACELINE, words[0], "--home", "home", *words[1:]], stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None and not Path("home/studies", study, "runs/0004/run.json").exists():
            time.sleep(0.02)
        driver.send_signal(signal.SIGINT)
    assert driver.returncode == 130


def main():
    for name, text in {"train.py": TRAIN, "tidy.py": TIDY, "idea.patch": IDEA, "job.py": JOB}.items():
        Path(name).write_text(text)
    shared = {"home": "home", "quiet": True, "settings": {"threads": 1}}
    job = paceline.Workload(script="torchrun", args=["--standalone", "--nproc-per-node", "2", "job.py"])

    ran = paceline.run("train.py", **shared)
    assert (ran.exit_code, ran.steps, ran.shape) == (0, 60, "decay")
    diagnosed = paceline.diagnose("train.py", **shared)
    assert diagnosed.findings["cause"][0] == "hook_leak"
    fixed = paceline.fix("train.py", same_result=True, **shared)
    assert "register_forward_hook" in fixed.patch and Path(fixed.patch_file).exists() and fixed.apply_with
    tried = paceline.fix("train.py", patches=["idea.patch"], **shared)
    assert tried.to_dict()["changes"][0]["tier"] == "exact"
    passed = paceline.compare(["train.py", "tidy.py"], fail_if_slower=10, **shared)
    assert (passed.check, passed.exit_code) == ("passed", 0)
    failed = paceline.compare(["tidy.py", "train.py"], fail_if_slower=10, **shared)
    assert (failed.check, failed.exit_code) == ("failed", 1)
    retrained = paceline.retrain("tidy.py", times=3, repeats=1, **shared)
    tuned = paceline.tune("train.py", trials=2, space={"dedupe_hooks": [False, True]}, **shared)
    assert tuned.best == {"dedupe_hooks": True}
    watched_job = paceline.run(job, home="home", quiet=True)
    diagnosed_job = paceline.diagnose(job, home="home", quiet=True, gpus=0, nodes=1)
    assert watched_job.straggler == diagnosed_job.straggler == 1
    for result in (ran, diagnosed, fixed, tried, passed, failed, retrained, tuned, watched_job, diagnosed_job):
        result.save_json(f"json/{result.study}.json")

    interrupt("fix-train-3", "fix", "--set", "threads=1", "train.py")
    interrupt("compare-job-1", "compare", "--vary", "ranks=1,2", "--repeats", "3", "torchrun", "job.py")
    subprocess.run([*PACELINE, "status", "--home", "home", "--json", "json/status.json"], check=True)
    assert json.loads(Path("json/status.json").read_text())["studies"][0]["resume_with"]
    print("Every command works.")


if __name__ == "__main__":
    main()
