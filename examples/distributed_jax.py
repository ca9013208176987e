"""A gradient and a Hessian-vector product over four devices, with JAX's sharding.

python examples/distributed_jax.py
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from distributed_batch import ESTIMATOR, VECTOR, WEIGHTS, Batch, compare, make_batch
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as Spec

import anyorder as ao
from anyorder.backends import jax as backend
from anyorder.protocol import AllSum

objective = ao.compile(ao.graphs.mdp(), ESTIMATOR, backend)


def value(weights: jax.Array, batch: Batch, all_sum: AllSum | None = None) -> jax.Array:
    logits = batch.features @ weights
    log_probs = batch.actions * logits - jax.nn.softplus(logits)
    return objective(**batch.inputs(log_probs), all_sum=all_sum)


def value_by_hand(weights: jax.Array, own_rows: Batch) -> jax.Array:
    all_sum = partial(jax.lax.psum, axis_name="rows")
    return all_sum(value(weights, own_rows, all_sum))


@partial(jax.jit, static_argnums=0)
def derivatives(function: Callable[..., jax.Array], batch: Batch) -> tuple[jax.Array, jax.Array]:
    gradient = jax.grad(lambda weights: function(weights, batch))
    return jax.jvp(gradient, (jnp.asarray(WEIGHTS),), (jnp.asarray(VECTOR),))


def main() -> None:
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Auto,), devices=jax.devices("cpu"))
    batch = make_batch()  # the last device gets only padding
    expected = derivatives(value, batch)
    sharded = jax.device_put(batch, NamedSharding(mesh, Spec("rows")))

    # The compiler sees the whole batch, so the objective needs no all_sum.
    compare("automatic sharding", derivatives(value, sharded), expected)

    mapped = jax.shard_map(
        value_by_hand, mesh=mesh, in_specs=(Spec(), Spec("rows")), out_specs=Spec()
    )
    compare("shard_map", derivatives(mapped, sharded), expected)


if __name__ == "__main__":
    main()
