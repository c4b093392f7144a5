"""Each rewrite on source text. A line that ends in `# here` is the one that a finding names."""

import textwrap

import pytest

from paceline.analysis.account import Row
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind, Purpose
from paceline.rewriting import caching, conversions, hooks, loaders, lookups, loop_carried, model, process, throttling


def text(source):
    return textwrap.dedent(source).lstrip("\n")


HOOKED = """
for step in range(9):
    model.register_forward_hook(watch)  # here
    update()
"""


@pytest.mark.parametrize(
    "encode",
    [
        lambda one: one.replace("\n", "\r\n").encode(),
        lambda one: one.replace("    ", "\t").encode(),
        lambda one: one.replace("    ", "  ").encode(),
        lambda one: one.replace("watch", "größe").encode("utf-8-sig"),
        lambda one: one.replace("# about", "# coding: latin-1").replace("watch", "größe").encode("latin-1"),
        lambda one: one.rstrip().encode(),
    ],
)
def test_line_ends_indentation_encoding_and_comments_are_kept(rewritten, encode):
    before = "# about\nx = 'watch'\n" + text(HOOKED).replace("  # here", "  # why  # here")
    after = "# about\nx = 'watch'\nmodel.register_forward_hook(watch)  # why\nfor step in range(9):\n    update()\n"
    assert rewritten(hooks.register_once, before, encode) == [encode(after)]


def test_a_hook_on_something_that_the_loop_makes_anew_is_removed_after_use(rewritten):
    script = HOOKED.replace("    model.", "    model = make()\n    model.").replace("update()", "model(x).backward()")
    assert (
        "handle = model.register_forward_hook(watch)\n    model(x).backward()\n    handle.remove()\n"
        in rewritten(hooks.register_once, script)[0]
    )


@pytest.mark.parametrize(("result", "count"), [("loss.item()", 1), ("float(loss), net", 1), ("net(x).item()", 0)])
def test_a_hook_is_removed_before_a_return_that_runs_no_module(rewritten, result, count):
    before = f"def go():\n    register_module_forward_hook(watch)  # here\n    loss.backward()\n    return {result}\n"
    found = rewritten(hooks.register_once, before)
    assert [one.endswith(f"    handle.remove()\n    return {result}\n") for one in found] == [True] * count


def test_a_hook_that_only_fetches_an_activation_is_removed_after_the_call(rewritten):
    before = (
        "def peek(self, x):\n    self.net[3].register_forward_hook(keep)  # here\n    y = self.net(x)\n    return y\n"
    )
    assert rewritten(hooks.register_once, before)[0].endswith("self.net(x)\n    handle.remove()\n    return y\n")


def test_a_helper_that_only_registers_keeps_its_hook_and_is_called_once(rewritten):
    script = """
        def watch(model):
            model.register_forward_hook(note)  # here
        for step in range(9):
            watch(model)
            update()
    """
    (after,) = rewritten(hooks.register_once, script)
    assert after.endswith("(note)\nwatch(model)\nfor step in range(9):\n    update()\n")


JOINING = """
import torch
for step in range(9):
    out = model(x)
    update()
    kept = torch.cat((kept, {}), dim=1)  # here
{}
"""


@pytest.mark.parametrize(("part", "added"), [("out.detach()", "out.detach()"), ("weight.data", "weight.data.clone()")])
def test_parts_are_joined_once_and_what_is_written_to_later_is_copied(rewritten, part, added):
    (after,) = rewritten(loop_carried.join_once, JOINING.format(part, ""))
    assert "kept_parts = [kept]\nfor" in after
    assert f"    kept_parts.append({added})\nkept = torch.cat(kept_parts, dim=1)\n" in after


@pytest.mark.parametrize("use", ["    print(kept.mean())", "def report(): return kept"])
def test_a_join_that_the_loop_may_read_stays(rewritten, use):
    assert rewritten(loop_carried.join_once, JOINING.format("out", use)) == []


def compute_once(project, where):
    return caching.compute_once(project, [where])


CONSTANT = """
import torch
def table(size):
    return {}
for step in range(9):
    codes = table(size)  # here
    update()
    {}
"""


def test_a_constant_is_moved_out_of_the_loop(rewritten):
    (after,) = rewritten(compute_once, CONSTANT.format("torch.arange(size) * scale", "pass"))
    assert "codes = table(size)\nfor step in range(9):\n    update()" in after


@pytest.mark.parametrize(
    ("value", "later"),
    [
        ("torch.randn(size)", "pass"),
        ("torch.arange(size)", "if step == 5000: size = 9"),
        ("torch.arange(size) * scale", "if step == 5000: scale *= 2"),
        ("teacher(size)", "if step == 5000: teacher.load_state_dict(state)"),
        ("torch.arange(size)", "if step == 5000: codes[0] = 1"),
        ("torch.arange(size)", "codes.mul_(2)"),
        ("torch.arange(size) * config['scale']", "widen(config)\ndef widen(options):\n    options['scale'] = 2"),
        ("torch.arange(size) * scale", "halve(1, by=scale)\ndef halve(count, by):\n    by.div_(2)"),
    ],
)
def test_a_value_that_is_random_or_changed_later_is_never_kept(rewritten, value, later):
    assert rewritten(compute_once, CONSTANT.format(value, later)) == []


def test_a_call_in_a_function_gets_a_bounded_cache_and_its_import_in_order(rewritten):
    script = """
        import argparse
        import os

        import torch


        def encode(tokenizer, word):
            return tokenizer.get_vocab()[word]  # here
    """
    assert rewritten(compute_once, script) == [
        text("""
            import argparse
            import functools
            import os

            import torch


            @functools.lru_cache(maxsize=32)
            def cached_get_vocab(tokenizer):
                return tokenizer.get_vocab()


            def encode(tokenizer, word):
                return cached_get_vocab(tokenizer)[word]
        """)
    ]


@pytest.mark.parametrize(
    ("body", "count"), [("Image.open(self.names[i])", 1), ("self.prepare(Image.open(self.names[i]))", 0)]
)
def test_samples_are_kept_unless_they_may_be_augmented(rewritten, body, count):
    found = rewritten(
        caching.keep_samples, f"class Data:\n    def __getitem__(self, i):\n        return {body}  # here\n"
    )
    assert len(found) == count and all("@functools.lru_cache(maxsize=900_000)" in one for one in found)


@pytest.mark.parametrize(("mode", "count"), [("r", 1), ("a", 0)])
def test_a_file_that_is_only_read_is_kept_open_for_each_process(rewritten, mode, count):
    script = f"""
        import h5py
        class Data:
            def __getitem__(self, i):
                with h5py.File(self.path, '{mode}') as file:  # here
                    return file['x'][i]
    """
    found = rewritten(caching.keep_open, script)
    assert len(found) == count
    assert all(one.endswith("file = open_once(self.path, os.getpid())\n        return file['x'][i]\n") for one in found)


def thin(project, where, share=0.7):
    purpose = Purpose(Kind.UPKEEP, (where,), evaluates="score" in where.text, plain=True)
    return throttling.thin_out(
        project, Hotspot((Row(where=where, kind=Kind.UPKEEP, ms=7, share=share, purpose=purpose),))
    )


@pytest.mark.parametrize(
    ("loop", "last"),
    [("for step in range(1, 121):", 120), ("for step in range(n):", 119), ("for step in iter(range(n)):", 119)],
)
@pytest.mark.parametrize("statement", ["save(step)  # here", "if step % 2 == 1:\n        save(step)  # here"])
def test_thinning_out_keeps_the_last_one(rewritten, loop, last, statement):
    (after,) = rewritten(thin, f"{loop}\n    update()\n    {statement}\n")
    saved = []
    exec(after, {"update": int, "save": saved.append, "n": 120})
    assert 2 <= len(saved) <= 4 and saved[-1] == last


def test_an_evaluation_is_thinned_with_its_modes_and_what_uses_its_result(rewritten):
    script = """
        for step in range(9):
            update()
            model.eval()
            value = score()  # here
            model.train()
            print(value)
            other()
    """
    (after,) = rewritten(thin, script)
    assert "    if step % 50 == 0 or step == 8:\n        model.eval()\n" in after
    assert after.endswith("        model.train()\n        print(value)\n    other()\n")


@pytest.mark.parametrize(
    "use",
    [
        "plateau.step(value)",
        "smooth = 0.9 * smooth + value\n    if step > 5000: plateau.step(smooth)",
        "if value < 0.1: break",
        "loss = value * error\n    loss.backward()",
        "if value > best: group['lr'] /= 2",
        "if value > best: optimizer.param_groups[0].update(lr=0)",
    ],
)
def test_what_steers_the_training_is_never_skipped(rewritten, use):
    assert rewritten(thin, f"for step in range(9):\n    update()\n    value = score()  # here\n    {use}\n") == []


def test_a_record_of_every_step_is_not_thinned(rewritten):
    assert rewritten(thin, "for step in range(9):\n    update()\n    log.append(dump(model))  # here\n") == []


@pytest.mark.parametrize(
    ("body", "arrays"),
    [
        ("row = self.df.iloc[i]\n        return row[cols].values.astype('float32'), row.y", 2),
        ("return self.df.iloc[i, :2].to_numpy(), self.df.loc[i, 'y']", 2),
        ("return self.df['a'][i], self.df.iloc[i]['y'], self.df['b'].iloc[i]", 3),
    ],
)
def test_a_frame_read_as_arrays_gives_the_same_samples(rewritten, body, arrays):
    script = f"""
import pandas as pd
cols = ['a', 'b']
class Data:
    def __init__(self):
        self.df = pd.DataFrame({{'a': [1., 2.], 'b': [3., 4.], 'y': [5., 6.]}})
    def __getitem__(self, i):
        {body}  # here
sample = repr(Data()[1])
"""
    (after,) = rewritten(lambda project, where: conversions.frame_as_array(project, (where,)), script)
    exec(script, before := {})
    exec(after, patched := {})
    assert before["sample"] == patched["sample"] and len(vars(patched["Data"]())) == 1 + arrays
    assert "self.df" not in after.partition("__getitem__")[2]


@pytest.mark.parametrize(
    ("imports", "expected"),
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
def test_an_import_is_added_where_it_belongs_or_the_one_there_is_used(rewritten, imports, expected):
    assert rewritten(conversions.join_arrays, imports + "x = torch.tensor(rows)  # here\n")[0].startswith(expected)


@pytest.mark.parametrize(
    ("before", "args", "after"),
    [
        ("DataLoader(d, num_workers=2, persistent_workers=True)", (), "DataLoader(d, num_workers=0)"),
        (
            "DataLoader(\n    d,\n    shuffle=True,  # why\n)",
            (),
            "DataLoader(\n    d,\n    shuffle=True,  # why\n    num_workers=0,\n)",
        ),
        ("N = 2\nDataLoader(d, num_workers=N)", (), "N = 0\nDataLoader(d, num_workers=N)"),
        ("N = 2\nDataLoader(d, num_workers=N); f(N)", (), "N = 2\nDataLoader(d, num_workers=0); f(N)"),
        (
            "p.add_argument('--n', default=2)\nDataLoader(d, num_workers=a.n)",
            (),
            "p.add_argument('--n', default=0)\nDataLoader(d, num_workers=a.n)",
        ),
        (
            "p.add_argument('--n', default=2)\nDataLoader(d, num_workers=a.n)",
            ["--n=4"],
            "p.add_argument('--n', default=2)\nDataLoader(d, num_workers=0)",
        ),
    ],
)
def test_an_argument_is_changed_where_its_value_is_kept(rewritten, before, args, after):
    found = rewritten(lambda project, _: loaders.with_argument(project, "num_workers", 0), before + "\n", args=args)
    assert found == [after + "\n"]


@pytest.mark.parametrize(("shuffle", "count"), [(", shuffle=True", 1), ("", 0)])
def test_an_iterator_is_kept_only_over_shuffled_data_and_begins_again_at_its_end(rewritten, shuffle, count):
    script = (
        f"loader = DataLoader([1, 2]{shuffle})\nfor step in range(5):\n    seen.append(next(iter(loader)))  # here\n"
    )
    found = rewritten(loaders.keep_iterator, script)
    assert len(found) == count
    for after in found:
        exec(after, {"DataLoader": lambda rows, shuffle: rows, "seen": (seen := [])})
        assert seen == [1, 2, 1, 2, 1]


def test_a_removed_call_takes_its_empty_if_and_its_import_along(rewritten):
    script = (
        "import gc\nimport os\nfor step in range(9):\n    update()\n    if step % 2:\n        gc.collect()  # here\n"
    )
    assert rewritten(process.quiet_collector, script) == ["import os\nfor step in range(9):\n    update()\n"]


def test_a_block_is_unwrapped_and_the_text_of_its_strings_stays(rewritten):
    script = 'with torch.autograd.detect_anomaly():  # here\n    x = """a\n    b"""\n    update()\n'
    assert rewritten(process.anomaly_off, script) == ['x = """a\n    b"""\nupdate()\n']


def test_evaluation_gets_no_grad_unless_it_has_it(rewritten):
    script = "import torch\n{}def check():\n    model.eval()\n    return model(x)\n"
    rewrite = lambda project, _: model.evaluate_without_gradients(project, 0)  # noqa: E731
    assert rewritten(rewrite, script.format("")) == [script.format("@torch.no_grad()\n")]
    assert rewritten(rewrite, script.format("@torch.inference_mode()\n")) == []


@pytest.mark.parametrize(
    ("made", "later", "added"),
    [
        ("Net()", "", "net.compile()"),
        ("nn.Sequential(a, b)", "", "net = torch.compile(net)"),
        ("nn.Sequential(a, b)", "torch.save(net.state_dict(), path)", "net.compile()"),
    ],
)
def test_compiling_never_changes_a_checkpoints_keys(rewritten, made, later, added):
    before = f"import torch\nnet = {made}\nsgd = torch.optim.SGD(net.parameters())\n{later}"
    assert rewritten(lambda project, _: model.compile_model(project), before) == [
        before.replace("sgd", f"{added}\nsgd")
    ]


SEARCHES = [
    "class Words:\n    def __init__(self):\n        self.known = list('abca')\n\n    def find(self, text):\n"
    "        return [self.known.index(one) for one in text if one in set(self.known)]  # here\n"
    "words = Words()\nfound = words.find('cxa')\n",
    "KNOWN = list('abca')\ndef find(text):\n    return [KNOWN.index(c) for c in text if c in KNOWN]  # here\n"
    "found = find('cxa')\n",
    "known, found = list('abca'), []\nfor one in 'cxa':\n    if one not in known:  # here\n        continue\n"
    "    found.append(known.index(one))\n",
]


@pytest.mark.parametrize("before", SEARCHES)
def test_a_search_by_hash_finds_the_same(rewritten, before):
    (after,) = rewritten(lookups.by_hash, before)
    exec(after, scope := {})
    assert scope["found"] == [2, 0] and "known_set" in after


@pytest.mark.parametrize(
    "before",
    [
        SEARCHES[0] + "words.known.append('x')\n",
        SEARCHES[1] + "def learn(word):\n    KNOWN.append(word)\n",
        SEARCHES[2] + "    known.append(one)\n",
        "for step in range(9):\n    hits = [word in row for row in rows]  # here\n",
    ],
)
def test_a_collection_that_changes_is_searched_as_before(rewritten, before):
    assert rewritten(lookups.by_hash, before) == []
