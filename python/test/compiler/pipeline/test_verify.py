"""The verifier accepts a sound schedule, and refuses each way of spoiling it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from triton_amd_gather.compiler.lowering.verify import VerificationError
from triton_amd_gather.compiler.pipeline.schedule import Phase, Schedule, Step, choose_schedule
from triton_amd_gather.compiler.pipeline.verify import verify_schedule
from triton_amd_gather.compiler.planning.plan import Form

WAIT, FINISH, BARRIER, READ, COMPUTE = (Step(Phase[name]) for name in ("WAIT", "FINISH", "BARRIER", "READ", "COMPUTE"))


def issue(lead):
    return Step(Phase.ISSUE, lead)


@pytest.mark.parametrize(
    "depth, steps",
    [
        (2, (WAIT, FINISH, BARRIER, READ, issue(1), COMPUTE)),
        (4, (Step(Phase.WAIT, in_flight=2), FINISH, BARRIER, issue(3), READ, COMPUTE)),
        (3, (issue(1), Step(Phase.WAIT, in_flight=1), FINISH, BARRIER, READ, COMPUTE)),
        (1, (WAIT, FINISH, BARRIER, READ, COMPUTE, BARRIER, issue(1))),
    ],
)
def test_a_sound_schedule_passes_until_it_loses_a_step(depth, steps):
    verify_schedule(Schedule(depth, steps))
    for place, step in enumerate(steps):
        if step.phase in (Phase.WAIT, Phase.FINISH, Phase.BARRIER, Phase.COMPUTE):
            with pytest.raises(VerificationError):
                verify_schedule(Schedule(depth, steps[:place] + steps[place + 1 :]))


@pytest.mark.parametrize(
    "depth, steps, message",
    [
        (3, (Step(Phase.WAIT, in_flight=2), FINISH, BARRIER, issue(2), COMPUTE), "before tile 0 is awaited"),
        (2, (WAIT, FINISH, READ, BARRIER, issue(1), COMPUTE), "reads a buffer before tile 0 is shown by a barrier"),
        (2, (WAIT, BARRIER, FINISH, issue(1), COMPUTE), "reads a buffer before tile 0 is shown by a barrier"),
        (2, (WAIT, FINISH, issue(1), BARRIER, COMPUTE), "with tile 2 before tile 0 is released by a barrier"),
        (2, (WAIT, FINISH, BARRIER, issue(2), COMPUTE), "with tile 2 before tile 0 is used"),
        (1, (WAIT, FINISH, BARRIER, COMPUTE, BARRIER, issue(1), READ), "with tile 1 before tile 0 is used"),
    ],
)
def test_a_misplaced_step_is_named(depth, steps, message):
    with pytest.raises(VerificationError, match=message):
        verify_schedule(Schedule(depth, steps))


FORMS = [Form(1), Form(3), Form(1, True), Form(2, True), Form(2, slices=2), Form(1, True, 2), Form(2, True, 4)]
FORMS += [Form(3, reads_ahead=True), Form(5, reads_ahead=True)]
WORK = SimpleNamespace(
    late_issue=[],
    own_loads=[],
    is_counted=True,
    indices_first=False,
    counts={"vector": 1},
    is_staged=False,
    weaves=False,
)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_forms_schedule_has_no_buffer_to_spare_and_no_wait(form):
    schedule = choose_schedule(form, WORK)
    verify_schedule(schedule)
    longer = [replace(step, in_flight=step.in_flight + 1) for step in schedule.steps]
    earlier = [replace(step, lead=step.lead + (step.phase is Phase.ISSUE)) for step in schedule.steps]
    for steps in longer, earlier:
        with pytest.raises(VerificationError):
            verify_schedule(replace(schedule, steps=tuple(steps)))


def test_each_turn_needs_both_of_its_barriers():
    schedule = choose_schedule(Form(1, takes_turns=True), SimpleNamespace(own_loads=[], finishes=[[], [], []]))
    verify_schedule(schedule)
    barriers = [place for place, step in enumerate(schedule.steps) if step.phase is Phase.BARRIER]
    assert len(barriers) == 6
    for place in barriers:
        with pytest.raises(VerificationError, match="by a barrier"):
            verify_schedule(replace(schedule, steps=schedule.steps[:place] + schedule.steps[place + 1 :]))


def test_one_barrier_is_too_few_when_half_the_waves_lag():
    with pytest.raises(VerificationError, match="shown by a barrier"):
        verify_schedule(replace(choose_schedule(Form(2), WORK), is_staggered=True))
