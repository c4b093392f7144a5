"""The rules that say what a stack's time is for, whichever source described it."""

import pytest

from paceline.analysis.classifier import LoopLines, Operation, ScriptFacts, StackFacts, classify_stack
from paceline.core.values import Location
from paceline.probe.frameworks import FrameworkPart
from paceline.probe.stream import DATA, EVALUATION, FORWARD, OPTIMIZER

MEASURED = ScriptFacts(phases_measured=True)


def statement(text, line=1, function="train"):
    return Location("train.py", line, function, text)


def classified(text, **facts):
    return classify_stack(StackFacts(path=(statement(text),), **facts))


@pytest.mark.parametrize("operation", Operation)
def test_a_recognised_operation_has_its_kind_whatever_the_statement_is_called(operation):
    assert classified("sleep()", operation=operation).kind == classified("save()", operation=operation).kind


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("mean, logvar = encode_logvar(x)", "model"),
        ("items = catalog(rows)", "model"),
        ("loss = -torch.log(p) + F.log_softmax(x) + p.log()", "model"),
        ("log_metrics(loss)", "upkeep"),
        ("self.log('loss', loss)", "upkeep"),
    ],
)
def test_only_a_whole_word_makes_a_call_logging(text, kind):
    assert classified(text, phase=FORWARD).kind == kind


@pytest.mark.parametrize(
    ("text", "facts", "kind"),
    [
        ("x = prepare(rows)", {}, "input"),
        ("x = prepare(rows)", {"within_model": True}, "model"),
        ("x = prepare(rows)", {"phase": FORWARD, "outside_torch": True}, "input"),
        ("x = prepare(rows)", {"after_update": True}, "upkeep"),
        ("x = sample(rows)", {"after_update": True}, "input"),
        ("clip_grad_norm_(weights, 1)", {"after_update": True}, "model"),
        ("w -= step", {"after_update": True, "script": ScriptFacts(has_optimizer=False)}, "model"),
        ("y = x @ w", {"script": ScriptFacts(has_modules=False)}, "model"),
        ("x = torch.randn(9, 9)", {"script": ScriptFacts(has_modules=False)}, "input"),
        ("time.sleep(1)", {"phase": FORWARD}, "waiting"),
        ("time.sleep(1)", {"phase": DATA}, "input"),
        ("x = pipe.get()", {"blocked": True}, "waiting"),
        ("x = a[i] * b[j]", {"phase": FORWARD, "loop_depth": 2}, "dispatch"),
        ("x = a[i] * b[j]", {"phase": OPTIMIZER, "loop_depth": 2}, "model"),
    ],
)
def test_a_statement_gets_its_kind_from_its_names_and_its_place_in_the_loop(text, facts, kind):
    assert classified(text, **facts).kind == kind


@pytest.mark.parametrize(
    ("text", "facts", "evaluates"),
    [
        ("score = model(x)", {"phase": EVALUATION, "after_update": True, "script": MEASURED}, True),
        ("target = teacher(x)", {"phase": EVALUATION, "script": MEASURED}, False),
        ("score = validate(model)", {"phase": EVALUATION, "script": MEASURED}, True),
        ("loss = evaluate(model)", {"phase": FORWARD, "script": MEASURED}, False),
        ("score = model(x)", {"phase": FORWARD, "after_update": True, "script": MEASURED}, False),
        ("score = model(x)", {"phase": FORWARD, "after_update": True}, True),
    ],
)
def test_a_call_of_the_model_is_an_evaluation_only_if_the_update_does_not_use_it(text, facts, evaluates):
    assert classified(text, **facts).evaluates == evaluates


def test_a_statement_that_makes_autograd_nodes_is_the_models_whatever_it_is_called():
    text = "loss = validation_metric(x)"
    assert classified(text, script=ScriptFacts(in_graph=frozenset([statement(text)]))).kind == "model"


def test_a_wait_for_earlier_kernels_is_charged_to_no_statement():
    purpose = classified("total += loss.item()", script=ScriptFacts(gpu_may_be_busy=True))
    assert purpose.kind == "waiting"
    assert purpose.where is None


@pytest.mark.parametrize(
    ("part", "phase", "kind"),
    [
        (FrameworkPart.SAVING, None, "upkeep"),
        (FrameworkPart.RECOMPUTING, None, "model"),
        (FrameworkPart.LOOP, DATA, "input"),
        (FrameworkPart.LOOP, FORWARD, "model"),
        (FrameworkPart.LOOP, None, "dispatch"),
    ],
)
def test_a_trainers_own_work_gets_the_kind_of_its_part(part, phase, kind):
    assert classified("Trainer()", framework=part, phase=phase).kind == kind


def test_a_path_starts_at_the_statement_in_the_training_loop():
    main, call, inner = statement("train()", 30, "<module>"), statement("report()", 9), statement("f()", 2, "report")
    loop = LoopLines()
    loop.add([main, statement("optimizer.step()", 8)])
    assert loop.locate((main, call, inner)) == ((call, inner), call, True)
