"""The line that tells why a trial failed is the user's, and not Paceline's or a library's advice."""

import pytest

from paceline.storage.recording import crash_output


@pytest.mark.parametrize("module", ["probe/hooks.py", "rules/threads/runtime.py", "settings/threads.py"])
def test_a_stack_leaves_out_pacelines_own_frames(tmp_path, module):
    own_frame = f'  File "/lib/paceline/{module}", line 3 in wrapper'
    users_frame = '  File "train.py", line 7 in main'
    (tmp_path / "stack.txt").write_text(f"Thread 0x1 (most recent call first):\n{own_frame}\n{users_frame}\n")
    assert crash_output.read_stack(tmp_path) == [users_frame]


def test_an_exception_is_preferred_to_the_lines_after_it(tmp_path):
    (tmp_path / "stderr.txt").write_text("[rank1]: RuntimeError: CUDA error\nException raised from check at a.cpp:4\n")
    assert crash_output.summarize_failure(tmp_path) == "[rank1]: RuntimeError: CUDA error"
