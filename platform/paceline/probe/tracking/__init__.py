"""The state machine that turns torch's calls into rows: one for each backward pass or optimizer update.

It is one object, built in three layers:

    RowWriter        the row being timed, its current phase, and the count of steps
    ForwardTracker   fetches from a loader, module calls and evaluations
    Tracker          backward passes, optimizer updates and `paceline.step()`

The layers inherit from each other, and do not hold each other, because their methods run several times in every step
with cold caches. For that reason too, some code is inlined. Add no call and no attribute hop to these methods.

Which rows make one step can depend on what comes later, so `storage.recording.steps` decides that.
"""
