"""A provider that fails: a bounded number of tries, then a clear failure, and no tool is repeated on the way."""

import pytest

import pinfold
from tests.conformance.rig import MODEL_ATTEMPTS
from tests.provider import NONSENSE, calling, failing


async def fail_after_a_refund(rig, answer):
    """Gives the run's error, and how many requests got the answer."""
    rig.provider.script = lambda request: answer if request.results else calling("refund", order="A1", amount=5)
    with pytest.raises(pinfold.RunFailed) as failure:
        await rig.run()
    assert rig.effects == [("refund", "A1", "clerk")]
    assert rig.endings() == ["failed"]
    return str(failure.value), len(rig.requests) - 1


@pytest.mark.parametrize("status", [429, 500])
async def test_an_error_that_may_pass_is_tried_as_often_as_is_set_and_then_fails_the_run(rig, status):
    error, tries = await fail_after_a_refund(rig, failing(status))

    assert str(status) in error
    assert tries == MODEL_ATTEMPTS


async def test_a_refused_key_fails_the_run_at_once(rig):
    error, tries = await fail_after_a_refund(rig, failing(401))

    assert "401" in error
    assert tries == 1


@pytest.mark.parametrize("kind", NONSENSE)
async def test_nonsense_fails_the_run_with_an_error_that_points_to_the_model(rig, kind):
    error, tries = await fail_after_a_refund(rig, NONSENSE[kind])

    assert "model" in error
    assert 1 <= tries <= MODEL_ATTEMPTS


async def test_a_run_outlives_an_error_that_passes(rig):
    output = await rig.run(calling("refund", order="A1", amount=5), failing(429))

    assert output == "Done."
    assert rig.effects == [("refund", "A1", "clerk")]
    assert [request.results for request in rig.requests] == [[], ["Refunded A1."], ["Refunded A1."]]
