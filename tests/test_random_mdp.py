import numpy as np
import random_mdp
from numpy.testing import assert_allclose

from anyorder.conformance import oracle


def test_the_papers_findings_hold(quick):
    data = quick("random_mdp", "--batches", "24")
    second = {name: np.array(x["mean"]) for name, x in data["figure_2"].items() if "mean" in x}
    at_512 = [second[name][:, 6] for name in ("DiCE", "Mao et al.", "Loaded DiCE")]
    assert (np.diff([*at_512, second["All-actions, exact Q"][:, 6]], axis=0) > 0).all()
    assert_allclose(second["LVC"][0], second["Mao et al."][0], atol=1e-4)
    assert (second["LVC"][1:, -1] < second["Loaded DiCE"][1:, -1]).all()
    for figure, orders in (("figure_3a", slice(0, 2)), ("figure_3b", slice(1, 3))):
        bias, deviation = (np.array(x["mean"])[orders] for x in data[figure].values())
        assert (bias[:, 0] > 2 * bias[:, -1]).all()
        assert (deviation[:, 0] < deviation[:, -1]).all()
    first = data["figure_3b"]["deviation"]["mean"][0]
    assert_allclose(first, first[0], rtol=1e-4)


def test_each_backend_gives_the_all_actions_gradient_written_out(backend):
    run = random_mdp.Experiment(random_mdp.parse(["--backend", backend.name, "--batches", "3"]))
    objective = random_mdp.estimators(backend)["All-actions, exact Q"]
    gradient = run.derivatives(objective, groups=1)(run.batches(groups=1)[0])[0]
    states = run.episodes[0].states
    visits = [((states == s) * 0.95 ** np.arange(50)).sum(1).mean() for s in range(5)]
    by_state = oracle.policy(run.mdp, run.logits) * (run.q - run.values[:, None])
    assert_allclose(gradient, (np.array(visits)[:, None] * by_state).ravel(), atol=2e-3)
