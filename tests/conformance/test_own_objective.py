"""Hand-written objectives, each with a known fault, are placed at the right order."""

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.tracer import getval as detach

import anyorder as ao
from anyorder.cli import main
from anyorder.conformance import check_objective


def box(x):
    return anp.exp(x - detach(x))


def dice(log_probs, rewards):
    return anp.mean(anp.sum(box(anp.cumsum(log_probs, axis=1)) * rewards, axis=1))


def surrogate_loss(log_probs, advantages, mask, discount):
    return -anp.mean(discount ** np.arange(mask.shape[1]) * log_probs * advantages * mask)


def box_to_second_order(log_probs, rewards):
    change = anp.cumsum(log_probs - detach(log_probs), axis=1)
    return anp.sum((1 + change + change**2 / 2) * rewards, axis=1)


def forgets_the_discount(log_probs, rewards, discount):
    return dice(log_probs, rewards)


def multiplies_by_the_mask(log_probs, rewards, mask):
    return dice(log_probs * mask, detach(rewards) * mask)


def never_restarts(log_probs, rewards, terminated):
    return dice(log_probs, rewards)


def loaded_dice(log_probs, rewards, values, next_values, discount, terminated, truncated, mask):
    shared = {"discount": discount, "terminated": terminated, "truncated": truncated, "mask": mask}
    advantages = ao.gae(rewards, values, next_values, gae_lambda=0.5, **shared)
    return ao.loaded_dice(log_probs, advantages, rewards=rewards, **shared)


def takes_any_end_for_termination(**given):
    del given["advantages"]
    return loaded_dice(**given | {"terminated": given["terminated"] | given["truncated"]})


@pytest.mark.parametrize(
    ("objective", "faults"),
    [
        (dice, {}),
        (box_to_second_order, {"fixed-length": 3, "differentiable-rewards": 3}),
        (surrogate_loss, {"fixed-length": 2, "padded": 2, "nan-padding": 1}),
        (forgets_the_discount, {"fixed-length": 1, "differentiable-rewards": 1}),
        # It detaches the entropy bonus, whose own first derivative has mean zero.
        (multiplies_by_the_mask, {"nan-padding": 1, "differentiable-rewards": 2}),
        (never_restarts, {"packed": 1}),
        (takes_any_end_for_termination, {"truncated": 1}),
    ],
)
def test_each_fault_is_found_at_its_order(objective, faults):
    report = check_objective(objective, "numpy", cases="*")
    assert {result.case: result.wrong_from for result in report.failures} == faults
    assert report.passed == (not faults)


def test_a_right_objective_passes_every_scenario():
    report = check_objective(loaded_dice, "numpy", cases="*")
    assert [result.status for result in report.results] == ["passed"] * 6


def test_the_command_reports_the_order_and_the_convention(capsys):
    command = ["conformance", "--backend", "numpy", "--objective"]
    assert main([*command, "tests.conformance.test_own_objective:multiplies_by_the_mask"]) == 0
    assert main([*command, "tests.conformance.test_own_objective:surrogate_loss"]) == 1
    assert "read as a loss that is a mean over all steps, order 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (lambda logp, rewards: 0, "takes 'logp'"),
        (lambda log_probs: 0, "must take"),
        (3, "function"),
    ],
)
def test_an_objective_that_cannot_be_called_is_refused(objective, cause):
    with pytest.raises(ao.InputError, match=cause):
        check_objective(objective, "numpy")
