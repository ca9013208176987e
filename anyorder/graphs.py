"""Ready-made graphs. Change one with `Graph.with_nodes`, or write your own in the same way."""

from anyorder.ir.graph import Graph
from anyorder.ir.nodes import Baseline, Chance, Control, Function, Node, Reward, Score, Value
from anyorder.settings import checked_count


def mdp(*, value: bool = True) -> Graph:
    """States `s`, actions `a`, rewards `r` and, with `value`, a critic `v`."""
    graph = Graph(s=Chance("s[-1]", "a[-1]"), a=Score("s"), r=Reward("s", "a"))
    return graph.with_nodes(v=Value("s")) if value else graph


def controlled_mdp(*, stein: bool = False) -> Graph:
    """An MDP with a control variate `c` for its action; with `stein`, a reparameterised one."""
    return mdp().with_nodes(
        a=Score("s", reparameterised=stein), c=Control("s", "a", of="a", stein=stein)
    )


def latent_goal() -> Graph:
    """An MDP whose policy, reward and critic read a goal `g`, drawn once an episode."""
    return mdp().with_nodes(
        g=Chance(once=True), a=Score("s", "g"), r=Reward("s", "g"), v=Value("s", "g")
    )


def learned_goal() -> Graph:
    """The latent-goal MDP, with `g` drawn from a learned distribution."""
    return latent_goal().with_nodes(g=Score(once=True))


def pomdp() -> Graph:
    """A policy with a memory `h` of observations `o`. The critic reads the state and the memory."""
    return mdp().with_nodes(
        o=Chance("s"), h=Function("h[-1]", "o"), a=Score("h"), v=Value("s", "h")
    )


def game(agents: int = 2) -> Graph:
    """Agents "1", "2", … in one state `s`, with actions `a1`, rewards `r1`, critics `v1`, …"""
    numbers = _numbers("agents", agents)
    actions = [f"a{i}" for i in numbers]
    nodes = _shared_state(actions)
    nodes |= {f"r{i}": Reward("s", *actions, agent=str(i)) for i in numbers}
    nodes |= {f"v{i}": Value("s", of=f"r{i}") for i in numbers}
    return Graph(nodes)


def factored(factors: int = 2) -> Graph:
    """An action in parts `a1`, `a2`, …, with baselines `b1`, `b2`, … that read the other parts."""
    numbers = _numbers("factors", factors)
    actions = [f"a{i}" for i in numbers]
    nodes = _shared_state(actions)
    nodes["r"] = Reward("s", *actions)
    for i, action in zip(numbers, actions, strict=True):
        nodes[f"b{i}"] = Baseline("s", *(a for a in actions if a != action), of=action)
    return Graph(nodes)


def elbo() -> Graph:
    """One draw `z` from a guide, and `r = log p(x, z) − log q(z)`. There is no time axis."""
    return Graph(z=Score(once=True), r=Reward("z", once=True))


def _numbers(name: str, count: int) -> range:
    return range(1, checked_count(name, count) + 1)


def _shared_state(actions: list[str]) -> dict[str, Node]:
    state = Chance("s[-1]", *(f"{action}[-1]" for action in actions))
    return {"s": state, **dict.fromkeys(actions, Score("s"))}
