"""A gradient and a Hessian-vector product over two replicas, with tf.distribute.

python examples/distributed_tensorflow.py
"""

import tensorflow as tf
from distributed_batch import ESTIMATOR, ROWS, VECTOR, WEIGHTS, Batch, compare, make_batch

import anyorder as ao
from anyorder.backends import tensorflow as backend

objective = ao.compile(ao.graphs.mdp(), ESTIMATOR, backend)
# Where the second replica's rows begin.
SPLITS = {"uneven episodes": 3, "one holds only padding": ROWS - 2, "one holds no rows": ROWS}


def all_sum(x: tf.Tensor) -> tf.Tensor:
    """Outside `strategy.run` there is one replica, so this changes nothing."""
    return tf.distribute.get_replica_context().all_reduce("sum", x)


def derivatives(weights: tf.Variable, batch: Batch) -> list[tf.Tensor]:
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            logits = tf.reduce_sum(batch.features * weights, axis=-1)
            log_probs = batch.actions * logits - tf.nn.softplus(logits)
            value = objective(**batch.inputs(log_probs), all_sum=all_sum)
        gradient = inner.gradient(value, weights)
        along = tf.reduce_sum(gradient * VECTOR)
    return [gradient, outer.gradient(along, weights)]


def main() -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        weights = tf.Variable(WEIGHTS)
    batch = make_batch()
    expected = derivatives(tf.Variable(WEIGHTS), batch)

    @tf.function
    def step(split: tf.Tensor) -> list[tf.Tensor]:
        whole = Batch(*map(tf.constant, batch))
        parts = whole.rows(0, split), whole.rows(split, ROWS)
        rows = strategy.experimental_distribute_values_from_function(
            lambda replica: parts[replica.replica_id_in_sync_group]
        )
        # The replicas' objectives add up to the whole batch's, so their derivatives are summed too.
        return [strategy.reduce("sum", x, None) for x in strategy.run(derivatives, (weights, rows))]

    for title, split in SPLITS.items():
        compare(title, step(tf.constant(split)), expected)


if __name__ == "__main__":
    main()
