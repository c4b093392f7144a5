"""What a run will cost, judged by an earlier recording of the script."""

from paceline.storage.recording.recording import Recording

RUN_OVERHEAD_SECONDS = 0.2  # to start a run and to store it
NOTABLE_EXTRA_SECONDS = 0.2  # outside the steps; a process's start varies by less


def seconds_to_reach(recording: Recording, steps: int) -> float:
    """Return the seconds that a rerun takes to make so many steps, or all of the recording's if those are fewer."""
    done = recording.steps["done"].loc[: max(0, steps - 1)].iloc[-1]
    return float(done - recording.info.clock) + RUN_OVERHEAD_SECONDS
