"""The idioms of tests/probe/idioms.py, and those that only a script for a GPU has.

python cuda_idioms.py cuda
"""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "probe"))
from idioms import fit, idiom, let_the_probe_look, loader, main, variants, x, y

HANDLED = {torch.Tensor.cpu: "handled", torch.Tensor.item: "handled"}


class Packed(torch.Tensor):
    """It looks functions up in a table, as the tensors of quantisation libraries do."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return HANDLED.get(function) or super().__torch_function__(function, types, args, kwargs or {})


def compiled_whole(function):
    with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
        return torch.compile(function, backend="aot_eager", fullgraph=True)(x)


def synchronize(a: torch.Tensor):
    torch.cuda.synchronize()
    return a + 1


variants(
    subclass_table=lambda m: (x.as_subclass(Packed).cpu(), x.as_subclass(Packed).item()),
    compiled_cpu=lambda m: compiled_whole(lambda a: (a + 1).cpu()),
    compiled_unbound_cpu=lambda m: compiled_whole(lambda a: torch.Tensor.cpu(a + 1)),
    compiled_item=lambda m: compiled_whole(lambda a: a * a.sum().item()),
    compiled_float=lambda m: compiled_whole(lambda a: a * float(a.sum())),
    compiled_tolist=lambda m: compiled_whole(lambda a: a * a[0].long().tolist()[0]),
    compiled_nonzero=lambda m: compiled_whole(lambda a: a.nonzero()),
    compiled_synchronize=lambda m: compiled_whole(synchronize),
    scripted_synchronize=lambda m: torch.jit.script(synchronize)(x),
    pinned_batches=lambda m: fit(m, batches=loader(pin_memory=True)),
    preexec_fn=lambda m: let_the_probe_look(m) or subprocess.run(["true"], preexec_fn=os.getpid).returncode,
)


@idiom
def workers_forked_in_each_epoch(model):
    for _ in range(3):
        let_the_probe_look(model)
        fit(model, batches=loader(num_workers=1, pin_memory=True, multiprocessing_context="fork"))


@idiom
def a_forked_process(model):
    let_the_probe_look(model)
    child = multiprocessing.get_context("fork").Process(target=os.getpid)
    child.start()
    child.join()
    return child.exitcode


@idiom
def side_stream(model):
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        let_the_probe_look(model)
    torch.cuda.synchronize()


@idiom
def second_device(model):
    model.to("cuda:1")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        (model(x.to("cuda:1")) - y.to("cuda:1")).square().mean().backward()
        optimizer.step()
    return torch.cuda.current_device()


@idiom
def nothing_synchronises(model):
    torch.cuda.set_sync_debug_mode("error")
    try:
        let_the_probe_look(model)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@idiom
def captured_step(model):
    own, graph = torch.nn.Linear(8, 1, device="cuda"), torch.cuda.CUDAGraph()
    optimizer = torch.optim.SGD(own.parameters(), lr=0.1)
    with torch.cuda.stream(torch.cuda.Stream()):
        fit(own, optimizer)
    with torch.cuda.graph(graph):
        fit(own, optimizer)
    for _ in range(3):
        graph.replay()
    let_the_probe_look(model)


if __name__ == "__main__":
    torch._C._jit_override_can_fuse_on_gpu(False)  # kernels that are compiled at run time are not simulated
    main()
