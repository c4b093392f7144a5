"""Start a fresh process after so many retrainings. The commands that retrain apply it, not the probe."""

from paceline.rules.setting import ScriptFacts, Setting, whole_number


class RestartEvery(Setting):
    name = "restart_every"
    code = "start a fresh process after every {0} trainings"

    @classmethod
    def parse(cls, text: str) -> int:
        return whole_number(text, 1, 10**9)

    @classmethod
    def choices(cls, look: ScriptFacts) -> list[int]:
        retrains = look.times or look.trainings > 1
        return sorted({max(1, (look.times or 1) // part) for part in (1, 2, 4, 8, 16) if retrains})

    @classmethod
    def own_value(cls, look: ScriptFacts) -> int:
        return look.times or 1

    @classmethod
    def why_idle(cls, look: ScriptFacts) -> str | None:
        way_out = "move its body into a script that trains once, and run that from a shell loop"
        why = f"it applies where Paceline drives the retraining (--times N). For a loop inside the script, {way_out}"
        return None if look.times else why
