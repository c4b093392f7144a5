"""A look at another thread's stack must change nothing for that thread."""

import subprocess
import sys
import threading
import weakref

from paceline.probe import stacks


def test_a_function_frees_its_variables_on_return_though_its_stack_was_read():
    began, go_on, guards = threading.Barrier(3), threading.Event(), []

    def guarded(depth):
        guard = set()
        guards.append(weakref.ref(guard))
        return guarded(depth - 1) if depth else (began.wait(), go_on.wait())

    threads = [threading.Thread(target=guarded, args=(depth,)) for depth in (0, 3)]
    for thread in threads:
        thread.start()
    began.wait()
    walks = stacks.reader()()
    go_on.set()
    for thread in threads:
        thread.join()
    own = [[one for one in walks[thread.ident] if one[0] is guarded.__code__] for thread in threads]
    assert own == [[(guarded.__code__, guarded.__code__.co_firstlineno + 3, __name__)] * count for count in (1, 4)]
    assert [guard() for guard in guards] == [None] * 5


AUDITED = """
import sys, threading, time
from paceline.probe import stacks
threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
events = []
sys.addaudithook(lambda event, _: events.append(event))
print(len(stacks.reader()()), *events)
"""


def test_no_audit_hook_runs_while_the_frames_are_held():
    done = subprocess.run([sys.executable, "-c", AUDITED], capture_output=True, text=True)
    assert done.stdout.split() == ["1", "sys._current_frames"], done.stderr
