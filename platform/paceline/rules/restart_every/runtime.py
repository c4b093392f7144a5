"""Start a fresh process after so many retrainings. The commands that retrain apply it, not the probe."""

from paceline.rules.setting import Setting, TuningFacts, whole_number


class RestartEvery(Setting):
    """The number of retrainings that share a process."""

    name = "restart_every"
    code = "start a fresh process after every {0} trainings"

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 1, 10**9)

    @classmethod
    def choices(cls, facts: TuningFacts) -> list[int]:
        if not facts.times and facts.trainings <= 1:
            return []
        return sorted({max(1, (facts.times or 1) // processes) for processes in (1, 2, 4, 8, 16)})

    @classmethod
    def own_value(cls, facts: TuningFacts) -> int:
        return facts.times or 1

    @classmethod
    def why_no_effect(cls, facts: TuningFacts) -> str | None:
        way_out = "move its body into a script that trains once, and run that from a shell loop"
        why = f"it applies where Paceline drives the retraining (--times N). For a loop inside the script, {way_out}"
        return None if facts.times else why
