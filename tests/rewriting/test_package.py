"""What it costs to import the package."""

import subprocess
import sys


def test_patch_and_tier_are_imported_without_libcst():
    code = "import sys, paceline.rewriting; print('libcst' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
