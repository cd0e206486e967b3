"""What a run repeats after its worker was killed with SIGKILL."""

import pytest

pytestmark = pytest.mark.timeout(240)


def test_a_kill_during_a_model_call_repeats_that_call_alone(after_kill):
    run = after_kill["in-model"]

    assert (run.output, run.unknown) == ("Done.", [])
    assert run.turns == [0, 1, 1, 2]
    assert run.effects == {"1": 1, "2": 1}


def test_a_model_call_that_was_killed_is_charged_an_estimate(after_kill, framework):
    assert after_kill["in-model"].estimates == ([False, True, False, False] if framework.has_models else [])


def test_a_tool_that_was_killed_never_runs_twice_even_if_the_model_asks_again(after_kill):
    run = after_kill["in-tool"]

    assert (run.output, run.unknown) == ("Done.", ["refund"])
    assert run.turns == [0, 1, 2, 3]
    assert run.effects == {"1": 1, "held": 1}
    assert ["outcome_unknown" in result for result in run.results] == [False, True, True]


def test_an_idempotent_tool_that_was_killed_runs_again(after_kill):
    run = after_kill["in-idempotent-tool"]

    assert (run.output, run.unknown) == ("Done.", [])
    assert run.turns == [0, 1, 2]
    assert run.effects == {"1": 1, "held": 2}
    assert run.results[-1] == "Restocked in-idempotent-tool:held."


def test_of_parallel_calls_the_one_that_had_finished_is_not_repeated(after_kill):
    run = after_kill["in-parallel"]

    assert (run.output, run.unknown) == ("Done.", [])
    assert run.turns == [0, 2]
    assert run.effects == {"1": 1, "held": 2}
    assert run.results == ["Refunded in-parallel:1.", "Restocked in-parallel:held."]


def test_a_delegate_that_was_killed_goes_on_from_where_it_was(after_kill):
    run = after_kill["in-delegate"]

    assert (run.output, run.unknown) == ("Done.", [])
    assert run.speakers["specialist"] == 3
    assert run.effects == {"1": 1}


def test_a_run_that_waited_through_a_deploy_goes_on_with_the_new_prompt_and_model(after_kill):
    (old_prompt, old_model), (new_prompt, new_model) = after_kill["asked-first"].versions

    assert old_prompt != new_prompt
    assert old_model != new_model
