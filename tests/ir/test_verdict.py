"""Verdicts, and the plan as text and as data. The expected statuses are derived in the docs."""

import json

import numpy as np
import pytest

from anyorder import graphs
from anyorder.errors import InputError
from anyorder.ir.estimators import LVC, DiCE, DiCEWithBaseline, LoadedDiCE, Surrogate
from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Advantage, End, Reward, Score, Value
from anyorder.ir.planner import plan

YES, IF_EXACT, NO = "unbiased", "unbiased if the critic is exact", "biased"
MDP = graphs.mdp()
SUPPLIED = graphs.mdp(value=False).with_nodes(adv=Advantage())
BANDIT = Graph(a=Score(), r=Reward("a"))
BLIND = graphs.latent_goal().with_nodes(v=Value("s"))
ARRAY = np.ones(())


def loaded(**settings):
    return LoadedDiCE(**{"discount": 0.9} | settings)


@pytest.mark.parametrize(
    ("graph", "estimator", "first", "higher", "reason"),
    [
        (MDP, DiCE(discount=0.9), YES, YES, None),
        (MDP, DiCEWithBaseline(discount=0.9), YES, YES, None),
        (MDP, loaded(), YES, YES, None),
        (MDP, loaded(leave_one_out=True), YES, YES, None),
        (MDP, loaded(discount=ARRAY), YES, YES, None),
        (MDP, loaded(gae_lambda=0.5), IF_EXACT, IF_EXACT, "'v' must give"),
        (MDP, loaded(gae_lambda=ARRAY), IF_EXACT, IF_EXACT, "gae_lambda is an array"),
        (MDP, loaded(dice_lambda=0.5), YES, NO, "dice_lambda is 0.5"),
        (MDP, loaded(dice_lambda=ARRAY), YES, NO, "dice_lambda is an array"),
        (MDP, loaded(gae_lambda=0.5, dice_lambda=0.5), IF_EXACT, NO, "dice_lambda"),
        (MDP, LVC(discount=0.9), YES, NO, "dice_lambda is 0.0"),
        (MDP, Surrogate(discount=0.9), YES, NO, "no magic box"),
        (MDP, loaded(discount_steps=False), NO, NO, "γ^t"),
        (MDP, loaded(discount=1, discount_steps=False), YES, YES, None),
        (MDP, loaded(normalise=True), NO, NO, "same batch"),
        (MDP, loaded(off_policy=True), YES, YES, None),
        (MDP, loaded(off_policy=True, gae_lambda=0.5), IF_EXACT, IF_EXACT, "behaviour policy"),
        (MDP, loaded(off_policy=True, dice_lambda=0), NO, NO, "importance ratios"),
        (graphs.mdp(value=False), loaded(gae_lambda=0.5), YES, YES, None),
        (SUPPLIED, loaded(), IF_EXACT, IF_EXACT, "'adv' are supplied"),
        (SUPPLIED, DiCE(discount=0.9), YES, YES, None),
        (BLIND, loaded(), YES, YES, None),
        (BLIND, loaded(gae_lambda=0.5), NO, NO, "g → r[t]"),
        # With no past to discount, the lambdas and γ^t change nothing.
        (graphs.elbo(), LVC(discount=0.9, discount_steps=False), YES, YES, None),
        (graphs.elbo(), Surrogate(discount=0.9), YES, NO, "no magic box"),
        (BANDIT.with_nodes(done=End()), LVC(discount=0.9), YES, YES, None),
        (BANDIT, LVC(discount=0.9), YES, NO, "earlier steps"),
    ],
)
def test_verdict(graph, estimator, first, higher, reason):
    result = plan(graph, estimator, allow_bias=True)
    assert [result.verdict(order).status for order in (1, 2, 7)] == [first, higher, higher]
    reasons = result.verdict(2).reasons
    assert reason in " ".join(reasons) if reason else reasons == ()
    assert all(text in str(result) for text in (first, higher, *reasons))
    data = result.to_dict()
    assert json.loads(json.dumps(data)) == data
    assert data["verdicts"]["higher_orders"] == {"status": higher, "reasons": list(reasons)}


@pytest.mark.parametrize("order", [0, 1.5, "2"])
def test_an_order_is_a_whole_number(order):
    with pytest.raises(InputError, match="order must be a whole number"):
        plan(MDP, loaded()).verdict(order)


def test_a_printed_plan_explains_itself():
    assert str(plan(graphs.learned_goal(), loaded(dice_lambda=0.5))).splitlines()[:18] == [
        "Plan for LoadedDiCE(discount=0.9, gae_lambda=1.0, dice_lambda=0.5)",
        "",
        "Inputs",
        "  g  log-probs, once an episode",
        "  a  log-probs, per step",
        "  r  rewards, per step",
        "  v  values and next values, per step",
        "",
        "Terms",
        "  Return of r, with the critic v",
        "    1. g: the episode's return",
        "    2. a: rewards of this step and later, minus v",
        "",
        "Verdict",
        "  Order 1: unbiased",
        "  Order 2 and above: biased",
        "    - dice_lambda is 0.5, which discounts the dependence on earlier steps",
        "",
    ]


@pytest.mark.parametrize(
    ("graph", "estimator", "text"),
    [
        (MDP, loaded(), "E[Σ γ^t r + γ^T sg V]"),
        (MDP, DiCE(discount=1), "Not inputs, since DiCE"),
        (MDP, loaded(off_policy=True), "behaviour_log_probs"),
        (BANDIT, loaded(), "Terms when episode ends or a mask are passed"),
        (BANDIT, loaded(gae_lambda=0.5), "gae_lambda has no effect on r"),
        (graphs.game(), loaded(), "Return of r2 for agent 2, with the critic v2"),
        (graphs.controlled_mdp(), loaded(), "minus v, with the control variate c"),
        (graphs.factored(), loaded(), "2. a2: rewards of this step and later, minus b2"),
        (SUPPLIED, loaded(), "a: the advantages adv"),
    ],
)
def test_a_printed_plan_mentions(graph, estimator, text):
    assert text in str(plan(graph, estimator))
