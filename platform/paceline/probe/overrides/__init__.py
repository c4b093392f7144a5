"""Apply settings to an unedited script, and observe what really took effect."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from paceline.probe import facts
from paceline.probe.overrides import device, loaders, precision, threads
from paceline.probe.patching import wrap

if TYPE_CHECKING:
    from paceline.probe.session import Probe


def install(probe: Probe) -> None:
    """Patches that lie under the probe's hooks."""
    settings = probe.spec.settings
    precision.watch_autocast(probe, settings.get("dtype"))
    if "threads" in settings:
        threads.install(probe.spec)
    if settings.get("dtype") == "float16":
        precision.scale_losses(probe)


def install_outer(probe: Probe) -> None:
    """Patches that lie over the probe's hooks."""
    settings = probe.spec.settings
    if "batch_size" in settings or "workers" in settings:
        loaders.install(settings)
    if "dtype" in settings:
        precision.install(settings["dtype"])
    if "device" in settings:
        device.install(settings["device"])
    if offset := probe.spec.seed_offset:
        wrap(torch, "manual_seed")(lambda original: lambda seed: original(int(seed) + offset))


def at_first_step(probe: Probe) -> None:
    if "threads" in probe.spec.settings:
        threads.limit_pools(probe.spec)  # libraries loaded since torch have pools of their own


def in_effect(probe: Probe) -> dict[str, Any]:
    """What the training really uses, whoever chose it. What cannot be seen is left out."""
    effect: dict[str, Any] = {"threads": torch.get_num_threads()}
    tracker = probe.tracker
    source = tracker.optimizer() or tracker.model()
    weights = facts.parameters_of(source) if source is not None else []
    if weights:
        lowered = probe.autocast if weights[0].dtype != torch.float64 else None
        effect["dtype"] = str(lowered or weights[0].dtype).removeprefix("torch.")
        effect["device"] = str(weights[0].device)
    if (feed := tracker.training_feed).workers is not None:
        effect.update(workers=feed.workers, batch_size=feed.batch_size)
    return effect
