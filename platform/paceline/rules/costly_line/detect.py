"""The catch-all: a statement outside the model's arithmetic that takes a fifth of the time."""

import math
import re
from collections import Counter
from dataclasses import replace

from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.analysis.kinds import Kind
from paceline.analysis.trace.evidence import TraceEvidence
from paceline.analysis.trace.host import HostActivity
from paceline.core.policy import POLICY
from paceline.core.units import ms
from paceline.rules.cause import Cause, Hypothesis, at_operator, cost_of, on_statements, thinning

_ADVICE = {
    Kind.INPUT: "Do this once before the loop if it can be, or for a whole batch at a time, or in loader workers.",
    Kind.WAITING: "Let the training go on meanwhile: start this in a thread, and collect its result later.",
    Kind.UPKEEP: "If the update does not need this, put it under `if step % 50 == 0:`.",
    Kind.DISPATCH: "Move what does not change out of the step, and write the rest as operations on whole tensors.",
}
# What the statement's own words suggest comes first.
_BY_SYNTAX = (
    (r"\.index\(", "Build a dict from item to position once, and look the item up there."),
    (
        r"\b(if|while|not)\b(?!.*\bfor\b).* in \w",
        "If that is a list, make it a set: a list is searched from its start.",
    ),
    (
        r"deepcopy\(",
        "Copy only what changes, or copy into tensors that are made once, with load_state_dict or copy_().",
    ),
    (
        r"^([\w.]+) = [\w.]*(cat|concatenate|vstack|append)\([\[(]?\1\b",
        "Collect the parts in a list, and join them once.",
    ),
    (
        r"\b(choice|shuffle|permutation|randperm|sorted|argsort)\(",
        "Order the whole set once an epoch and take slices; or draw with randint.",
    ),
)
_COPIES = re.compile(
    r"^(cat|concat|stack|__[gs]etitem__|select|narrow|repeat\w*|tile|clone|copy_|contiguous|reshape|one_hot|zeros\w*|eye|to|float|pad|roll|flip|unfold)$"
)
_LAYERS = re.compile(
    r"linear|conv|mm$|matmul|einsum|attention|transformer|lstm|gru|rnn|norm|embedding|pool|softmax|loss|entropy|elu|dropout|interpolate"
)
_MOST_OF_THE_STEP = 0.6  # less may be what an unusual model needs
_NEARLY_ALL = 0.85  # one convolution may be all that a model is, so this is only ever suspected
_BY_OPERATION = (
    ("parametrizations", "Compute the parametrized weight once a step: wrap the forward pass in parametrize.cached()."),
    (
        r"linalg|inverse|\b(log)?det\b",
        "Decompose the matrix only now and then, or use its structure: a diagonal one needs no decomposition.",
    ),
    ("", "If the result allows, use a form with smaller intermediate tensors, such as a matrix product."),
)
_NAMES = {"__getitem__": "indexing", "__setitem__": "assigning to a slice"}


def _advice(hotspot: Hotspot) -> str:
    row = hotspot.top
    if any(one.purpose and one.purpose.infers for one in hotspot.rows):
        return "Give the network more inputs in each call: in a rollout, step several environments side by side."
    code = row.where.text if row.where else ""
    return next((advice for pattern, advice in _BY_SYNTAX if re.search(pattern, code)), _ADVICE[row.kind])


def _in_model(evidence: Evidence) -> list[Hypothesis]:
    """Inside the forward pass too there is time that is no arithmetic, or none that a layer needs."""
    found = []
    for where in dict.fromkeys(row.where for row in evidence.steady_rows if row.passes and not row.via):
        hotspot = Hotspot(tuple(row for row in evidence.steady_rows if row.where == where and row.passes))
        if hotspot.share < POLICY.usual_input_share or not (work := evidence.work_at(where)):
            continue
        seconds: Counter[str] = Counter()
        for one in work:
            seconds[one.operation] += one.seconds + one.backward_seconds  # type: ignore[assignment]
        copies, layers = (
            sum(part for name, part in seconds.items() if names.search(name)) / seconds.total()
            for names in (_COPIES, _LAYERS)
        )
        top = max(work, key=lambda one: one.seconds + one.backward_seconds)
        name, size, part = (
            _NAMES.get(top.operation, top.operation),
            top.elements,
            seconds[top.operation] / seconds.total(),
        )
        summary = (
            f"{cost_of(hotspot)} Of that, any backward pass included, {part:.0%} is {name} on up to {size:,} numbers."
        )
        if copies > 0.5 and size > POLICY.small_elements:
            fix = "Copy less: split a tensor once with unbind(), or collect the parts and join them once."
            found.append(on_statements(hotspot, f"{summary} That only moves data.", fix))
        elif layers < 0.3 and evidence.recording.has_module and size > POLICY.small_elements:
            fix = next(fix for pattern, fix in _BY_OPERATION if re.search(pattern, f"{top.layer} {name}"))
            found.append(replace(on_statements(hotspot, summary, fix), located_from=_MOST_OF_THE_STEP))
        elif name.startswith("conv") and top.calls == 1 and part * hotspot.share >= _NEARLY_ALL:
            fix = "If its kernel is long, multiply spectra (torch.fft.rfft); if it is wide, split it into smaller ones."
            found.append(replace(on_statements(hotspot, summary, fix), located_from=math.inf))
    return found


class CostlyLine(Cause):
    title = "another costly statement"
    general = True
    catch_all = True

    def in_trace(self, trace: TraceEvidence) -> list[Hypothesis]:
        found = []
        if (cost := trace.cost(unseen := trace.doing(HostActivity.UNSEEN))).share >= POLICY.locating_share:
            summary = f"The host spends {ms(cost.ms)} a step, {cost.share:.0%}, in long stretches outside any operator."
            summary += " The GPU is idle meanwhile." * bool(trace.device)
            phase = unseen.groupby("phase", observed=True)["us"].sum().idxmax()
            summary += f" The phase with most of them is '{phase}'."
            fix = "This trace does not show that code. Record it with stacks, or run `paceline diagnose` on the script."
            found.append(Hypothesis(summary, fix, cost.where, share=cost.share))
        if trace.device and (cost := trace.cost(trace.doing(HostActivity.COMPUTING))).share >= POLICY.idle_share:
            summary = (
                f"The GPU idles {ms(cost.ms)} a step, {cost.share:.0%}, during long operators that launch nothing."
            )
            fix = "See whether their tensors are on the CPU, and move them to the GPU."
            found.append(Hypothesis(summary + at_operator(cost), fix, cost.where, share=cost.share))
        return found

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        found = _in_model(evidence)
        for hotspot in evidence.hotspots:
            top = hotspot.top
            if top.purpose and top.purpose.evaluates:
                continue  # evaluation is work, and `side_work` says when it is too much
            replays = [] if top.loading or top.passes else thinning(evidence, top)[:1]
            replays = [replace(one, label="With its result replayed", only_a_ceiling=True) for one in replays]
            hypothesis = on_statements(hotspot, cost_of(hotspot), _advice(hotspot), *replays)
            found.append(
                replace(hypothesis, located_from=POLICY.usual_input_share) if top.kind == Kind.INPUT else hypothesis
            )
        return list({one.key: one for one in found}.values())
