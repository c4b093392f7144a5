"""One recording, with the answers that the rules ask of it. Each is computed when first asked for, and then kept.

`steps` answers from the step times and the hardware samples, `lines` adds the stack samples, and `combined` adds
the account, a trace, and the other ranks.
"""

from paceline.analysis.evidence.combined import Evidence

__all__ = ["Evidence"]
