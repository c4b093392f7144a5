"""`paceline.run` on a function that was defined in a notebook's cell."""

import linecache

import pytest

import paceline as api

CELL = """\
def train(wait=0.0):
    import time, torch
    weight = torch.ones(1, requires_grad=True)
    for step in range(100):
        weight.square().sum().backward()
        time.sleep(wait * step)
"""


@pytest.mark.slow
def test_a_function_from_a_cell_is_measured_by_its_own_lines_and_shown_as_a_page(tmp_path):
    # As IPython defines it: in __main__, with its source in linecache alone.
    name, namespace = "/tmp/ipykernel_1/123.py", {"__name__": "__main__"}
    linecache.cache[name] = (len(CELL), None, CELL.splitlines(keepends=True), name)
    exec(compile(CELL, name, "exec"), namespace)
    result = api.run(namespace["train"], settings={"wait": 0.0004}, home=tmp_path, quiet=True)
    assert result.findings["where_text"][0] == "time.sleep(wait * step)"
    assert result._repr_html_().startswith("<iframe sandbox=")
    assert "time.sleep(wait * step)" in result._repr_html_()
