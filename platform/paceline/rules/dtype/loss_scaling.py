"""What a GradScaler does, for a script that makes no call to one.

The loss is scaled inside `backward()` alone, so the script clips and logs true gradients. An update whose gradients
have overflowed is skipped, and the scale is halved.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from paceline.core.patching import uncompiled
from paceline.core.saying import say
from paceline.probe import hook_points
from paceline.probe.plugins import ProbeApi

# Lower than GradScaler's first scale, which typically costs the first few updates: too many of a short trial's.
_FIRST_SCALE = 2.0**12
# These three are GradScaler's defaults.
_GROWTH = 2.0
_BACKOFF = 0.5
_STEPS_BEFORE_GROWTH = 2000
_LEAST_SCALE = 2.0**-24  # under which float16 has no numbers. If it gets there, the forward pass overflows
_STEPS_BETWEEN_CHECKS = 50  # for that, since each makes the host wait


def _leaves(losses: Iterable[Any]) -> set[Any]:
    """The tensors whose gradients a backward pass would fill. Unlike the probe's walk, this has no bound."""
    seen = set()
    leaves = set()
    queue = [loss.grad_fn for loss in losses]
    while queue:
        node = queue.pop()
        if node is not None and node not in seen:
            seen.add(node)
            queue.extend(parent for parent, _ in node.next_functions)
            if hasattr(node, "variable"):
                leaves.add(node.variable)
    return leaves


def _weights_of(optimizer: Any) -> set[Any]:
    return {weight for group in optimizer.param_groups for weight in group["params"]}


class LossScaling:
    """Scales each backward pass under float16 autocast, unless the script has a GradScaler of its own."""

    def __init__(self, torch: Any, probe: ProbeApi) -> None:
        self._torch = torch
        self._probe = probe
        self._script_scales = False
        # The state stays on the device, as a GradScaler's does.
        self._scale = torch.tensor(_FIRST_SCALE)
        self._clean_steps = torch.tensor(0, dtype=torch.int32)
        self._steps = 0
        self._warned = False
        self._scaled: set[Any] | None = None  # during a backward pass, the tensors whose gradients are scaled
        # By optimizer: whether its gradients overflowed, as a tensor; and its weights while an update is skipped.
        self._overflowed: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._hidden: weakref.WeakKeyDictionary[Any, list[list[Any]]] = weakref.WeakKeyDictionary()
        self._last_counted: Any = None

    def install(self) -> None:
        for method in (LossScaling._backward, LossScaling._before_update, LossScaling._after_update):
            uncompiled(method)
        hook_points.SCALER_SCALE.before(self._note_scaler)
        hook_points.before_update(self._before_update)
        hook_points.after_update(self._after_update)

        @hook_points.BACKWARD.around
        def _(original: Any) -> Any:
            return lambda *args, **kwargs: self._backward(original, *args, **kwargs)

    def _note_scaler(self, scaler: Any, *_: Any) -> None:
        self._script_scales |= scaler.is_enabled()

    def _backward(self, run: Any, losses: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        torch = self._torch
        losses_with_graphs = [loss for loss in losses if isinstance(loss, torch.Tensor) and loss.grad_fn]
        if self._scaled is not None:  # re-entrant checkpointing, whose weights the outer graph does not show
            self._scale_gradients(leaf for leaf in _leaves(losses_with_graphs) if isinstance(leaf, torch.nn.Parameter))
            return run(losses, seeds, *args, **kwargs)
        are_scalars = len(losses_with_graphs) == len(losses) and all(loss.numel() == 1 for loss in losses)
        if self._script_scales or not are_scalars or not kwargs.get("accumulate_grad") or self._probe.autocast is None:
            return run(losses, seeds, *args, **kwargs)

        device = losses[0].device
        self._scale = self._scale.to(device, non_blocking=device.type == "cuda")
        self._clean_steps = self._clean_steps.to(device, non_blocking=device.type == "cuda")
        self._scaled = set()
        try:
            self._scale_gradients(_leaves(losses))
            return run(losses, tuple(seed * self._scale.to(seed.device) for seed in seeds), *args, **kwargs)
        finally:
            with torch.no_grad():
                self._end_pass(self._scaled)
            self._scaled = None

    def _scale_gradients(self, leaves: Iterable[Any]) -> None:
        """Scale the gradients of earlier passes, to which this one adds. A power of two rounds nothing."""
        assert self._scaled is not None
        new = set(leaves) - self._scaled
        self._scaled |= new
        with self._torch.no_grad():
            for gradients in self._gradients(new):
                self._torch._foreach_mul_(gradients, self._scale.to(gradients[0].device))

    def _gradients(self, leaves: Iterable[Any]) -> list[list[Any]]:
        """Their gradients as dense real tensors, grouped by device and type."""
        groups: dict[Any, list[Any]] = defaultdict(list)
        for gradient in (leaf.grad for leaf in leaves if leaf.grad is not None):
            values = gradient._values() if gradient.is_sparse else gradient
            values = self._torch.view_as_real(values) if values.is_complex() else values
            groups[values.device, values.dtype].append(values)
        return list(groups.values())

    def _unscale(self, leaves: Iterable[Any], scale: Any) -> Any:
        """Divide the gradients by the scale. Return 1 if a gradient is not finite, and else 0, as a tensor."""
        overflowed = self._torch.zeros_like(scale)
        for gradients in self._gradients(leaves):
            found = self._torch.zeros_like(scale, device=gradients[0].device)
            self._torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, scale.reciprocal().to(found))
            overflowed = overflowed.maximum(found.to(overflowed))
        return overflowed

    def _end_pass(self, leaves: set[Any]) -> None:
        overflowed = self._unscale(leaves, self._scale)
        by_hand = set(leaves)  # those that no optimizer has
        for optimizer in self._probe.optimizers():
            weights = _weights_of(optimizer)
            if weights & leaves:
                by_hand -= weights
                self._overflowed[optimizer] = overflowed
                others = weights - leaves
                if others:  # an earlier pass of this step may have overflowed in them
                    earlier = self._unscale(others, self._torch.ones_like(self._scale))
                    self._overflowed[optimizer] = overflowed.maximum(earlier)
        # An update that the script writes by hand cannot be skipped, but it can be given nothing to do.
        for gradients in self._gradients(by_hand):
            for gradient in gradients:
                gradient.masked_fill_(overflowed.to(gradient.device, self._torch.bool), 0)
        if by_hand == leaves:
            self._update_scale(overflowed)

    def _update_scale(self, overflowed: Any) -> None:
        if overflowed is self._last_counted:  # several optimizers share a backward pass
            return
        self._last_counted = overflowed
        state = (self._scale, self._clean_steps, overflowed.to(self._scale))
        self._torch._amp_update_scale_(*state, _GROWTH, _BACKOFF, _STEPS_BEFORE_GROWTH)
        self._scale.clamp_(min=_LEAST_SCALE)
        self._steps += 1
        if not self._warned and self._steps % _STEPS_BETWEEN_CHECKS == 0 and self._scale.item() <= _LEAST_SCALE:
            self._warned = True
            say("With dtype=float16 the gradients overflow at every scale, so nothing is learned. Try bfloat16.")

    def _before_update(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure = kwargs.get("closure", args[1] if args[1:] else None)
        if not callable(closure):
            self._skip_if_overflowed(optimizer, clear=False)
            return None

        def checked_closure() -> Any:
            self._after_update(optimizer)
            loss = closure()
            self._skip_if_overflowed(optimizer, clear=True)  # LBFGS keeps its own list of the weights
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": checked_closure}
        return (args[0], checked_closure, *args[2:]), kwargs

    def _skip_if_overflowed(self, optimizer: Any, *, clear: bool) -> None:
        overflowed = self._overflowed.pop(optimizer, None)
        if overflowed is None:
            return
        self._update_scale(overflowed)
        if getattr(optimizer, "_step_supports_amp_scaling", False):  # fused: it skips with no wait for the device
            optimizer.found_inf = overflowed
        elif overflowed.item():
            if clear:
                optimizer.zero_grad()
            self._hidden[optimizer] = [group["params"] for group in optimizer.param_groups]
            for group in optimizer.param_groups:
                group["params"] = []

    def _after_update(self, optimizer: Any, *_: Any) -> None:
        if not self._script_scales:
            vars(optimizer).pop("found_inf", None)
        for group, weights in zip(optimizer.param_groups, self._hidden.pop(optimizer, ()), strict=False):
            group["params"] = weights
