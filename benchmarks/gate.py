"""How often `compare --fail-if-slower 10` lets an unchanged script pass.

Each script is compared with itself. Each exit code is printed as it comes, so a benchmark that is stopped still tells.
"""

import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import MLP, PACELINE, parser

SCRIPTS = {
    "a whole script of 1,500 steps": """
rows, labels = torch.randn(256, 64), torch.randint(10, (256,))
for _ in range(1500):
    step(rows, labels)
""",
    "endless epochs with a validation": """
data = torch.utils.data.TensorDataset(torch.randn(20_000, 64), torch.randint(10, (20_000,)))
for epoch in range(10**6):
    for batch in torch.utils.data.DataLoader(data, batch_size=128, shuffle=True):
        step(*batch)
    with torch.no_grad():
        model(data.tensors[0])
""",
}

options = parser(__doc__)
options.add_argument("--repeats", type=int, default=20)
options.add_argument("--budget", default="600")
options.add_argument("--only", default="", help="the scripts with this in their name")
given = options.parse_args()
for name, loop in SCRIPTS.items():
    codes = Counter()
    for _ in range(given.repeats if given.only in name else 0):
        with tempfile.TemporaryDirectory() as folder:
            for side in ("old.py", "new.py"):
                Path(folder, side).write_text(MLP + loop)
            words = [*PACELINE, "compare", "--budget", given.budget, "--fail-if-slower", "10", "old.py", "new.py"]
            started = time.monotonic()
            code = subprocess.run(words, cwd=folder, capture_output=True).returncode
        codes[code] += 1
        print(f"{name}: exit code {code} after {time.monotonic() - started:.0f} s", flush=True)
    if codes:
        print(f"{name}: passed {codes[0]} of {codes.total()}, undecided {codes[3]}, failed {codes[1]}", flush=True)
