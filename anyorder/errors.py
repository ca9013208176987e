"""The exceptions that anyorder raises."""


class AnyorderError(ValueError):
    """Base class. The message names the argument or node, and the cause."""


class InputError(AnyorderError):
    """An array, a setting or a binding cannot be used as given."""


class GraphError(AnyorderError):
    """A graph, or a file that holds one, is malformed."""


class BiasError(GraphError):
    """The planner refuses a graph because the estimator would be biased on it."""
