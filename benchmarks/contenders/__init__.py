"""Per framework: how a derivative is taken, and the hand-written objectives to beat.

Each module has `convert(array)`, `prepare(objective, batch, order)`, which gives a job that returns
the derivative, and `peers(batch, dice_lambda)`, which gives objectives of (log_probs, batch).
Above order 1, each derivative is that of the previous one's dot product with `batch.direction`.
"""
