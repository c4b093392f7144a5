"""Lists, arrays, frames and tensors that are converted one element or one row at a time."""

import re

from paceline.analysis.account import Row
from paceline.analysis.evidence import Evidence
from paceline.analysis.hotspots import Hotspot
from paceline.probe.instruments.conversions import Conversions, FromList, Warned
from paceline.rules.cause import Cause, Hypothesis, Intervention, cost_of, on_statements

_BY_ROW = re.compile(r"^pandas\..*(__getitem__|__setitem__|__getattr__|iterrows|itertuples|to_numpy|\.values|\.apply)$")
_FILTERS = re.compile(r"\[.*==.*\]|\.query\(|\.isin\(")
_SINGLE_NUMBERS = ("item", "__float__", "__int__", "__bool__", "__index__")
_OFTEN = 50  # a step


def reads_a_frame(row: Row) -> bool:
    return bool(_BY_ROW.search(row.call or ""))


def _suspect(evidence: Evidence, hotspot: Hotspot) -> Hypothesis | None:
    top, work = hotspot.top, evidence.work_at(hotspot.top.where)
    listed = next((one for one in evidence.events(FromList) if one.site == top.where), None)
    warned = next((one.text for one in evidence.events(Warned) if one.site == top.where), "")
    makes = [one for one in work if one.operation in ("tensor", "as_tensor")]
    in_making = 1000 * sum(one.seconds for one in makes) >= hotspot.ms / 2
    summary = cost_of(hotspot) + f' The library warns: "{warned}"' * bool(warned)
    if (listed and listed.of == "ndarray") or "list of numpy" in warned:
        summary += f" It copies {listed.numbers:,} numbers one by one, from {listed.items:,} arrays." if listed else ""
        fix = "Join the arrays first: torch.tensor(np.array(rows)), or torch.from_numpy(np.stack(rows))."
        return on_statements(
            hotspot, summary, fix, Intervention({"bulk_tensors": True}, "With the arrays joined first")
        )
    if listed and in_making:
        summary += f" It copies {listed.numbers:,} numbers one by one, from a list of {listed.items:,} ({listed.of})."
        fix = "Keep the data as an array or a tensor from the start, and index that; drop any .tolist()."
        return on_statements(hotspot, summary, "Join them with torch.stack(rows)." if listed.of == "Tensor" else fix)
    if (top.call or "").startswith("pandas") and top.where and _FILTERS.search(top.where.text):
        fix = "Split the frame once, with groups = dict(list(frame.groupby(column))), and look each key up there."
        return on_statements(hotspot, f"{summary} It goes through a whole frame to pick a few rows.", fix)
    if reads_a_frame(top) and (top.loading or "row" in (top.call or "") or "apply" in (top.call or "")):
        fix = "Convert the frame once, with array = frame[columns].to_numpy(np.float32), and index that: array[index]."
        return on_statements(hotspot, f"{summary} It reads a pandas frame one row at a time.", fix)
    if (count := sum(one.calls for one in work if one.operation in _SINGLE_NUMBERS)) >= _OFTEN:
        fix = "Compute on the whole tensor, or convert it once with .tolist() or .numpy()."
        return on_statements(
            hotspot, f"{summary} It takes {count:,.0f} single numbers out of tensors in each step.", fix
        )
    return on_statements(hotspot, summary, "Do as the warning says, or convert everything at once.") if warned else None


class SlowConversion(Cause):
    title = "slow conversions"
    instrument = Conversions
    within = ("costly_line", "tiny_operations", "data_loading", "straggler")
    general = True

    def suspect(self, evidence: Evidence) -> list[Hypothesis]:
        return [found for hotspot in evidence.hotspots if (found := _suspect(evidence, hotspot))]
