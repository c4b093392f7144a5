"""A patch keeps the look of the user's file: its line ends, indentation, encoding, comments and order of imports."""

import pytest

from rules.example_files import patched_scripts, run_fix

HOOK_IN_LOOP = """\
# about
x = 'watch'
for step in range(9):
    model.register_forward_hook(watch)  # why  # <- suspect
    optimizer.step()  # <- update
"""
HOOK_BEFORE_LOOP = """\
# about
x = 'watch'
model.register_forward_hook(watch)  # why
for step in range(9):
    optimizer.step()
"""
WAYS_TO_SAVE = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "byte order mark": lambda text: text.replace("watch", "größe").encode("utf-8-sig"),
    "Latin-1": lambda text: text.replace("# about", "# coding: latin-1").replace("watch", "größe").encode("latin-1"),
    "no final line end": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("encode", WAYS_TO_SAVE.values(), ids=WAYS_TO_SAVE)
def test_line_ends_indentation_encoding_and_comments_are_kept(encode):
    ((_, content),) = run_fix("hook_leak", HOOK_IN_LOOP, {"setting": True}, encode)
    assert content == encode(HOOK_BEFORE_LOOP)


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("import torch\n", "import numpy as np\nimport torch\n"),
        (
            "import os\n\nfrom torch import tensor\nimport torch\n",
            "import os\n\nimport numpy as np\nfrom torch import tensor\n",
        ),
        ("import numpy\nimport torch\n", "import numpy\nimport torch\nx = torch.tensor(numpy.array(rows))"),
        ("import torch\nnp = 3\n", "import numpy as np_2\n"),
    ],
)
def test_an_import_is_added_where_it_belongs_or_the_existing_one_is_used(top, expected):
    (after,) = patched_scripts("slow_conversion", top + "x = torch.tensor(rows)  # <- suspect\n", setting=True)
    assert after.startswith(expected)
