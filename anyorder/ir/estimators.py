"""Estimator settings: small frozen values that `plan` and `compile` take."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, get_args

from anyorder.errors import InputError
from anyorder.settings import Rate, checked_rate

RATES = ("discount", "gae_lambda", "dice_lambda")


@dataclass(frozen=True, kw_only=True)
class _Settings:
    """What every estimator takes.

    Attributes:
        discount: γ.
        discount_steps: Weight step t by γ^t. Without it only the advantages are discounted.
        leave_one_out: Subtract from each advantage the mean of the other rows' advantages.
        normalise: Centre the advantages, and divide the whole estimate by their deviation.
        off_policy: The actions were drawn from other policies, whose log-probs are inputs too.
    """

    discount: Rate
    discount_steps: bool = True
    leave_one_out: bool = False
    normalise: bool = False
    off_policy: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in RATES:
                object.__setattr__(self, field.name, checked_rate(field.name, value))
            elif field.type is bool and not isinstance(value, bool):
                raise InputError(f"{field.name} must be True or False, but is {value!r}")


@dataclass(frozen=True, kw_only=True)
class LoadedDiCE(_Settings):
    """Farquhar et al. (2019), whose τ is `gae_lambda` and whose λ is `dice_lambda`."""

    gae_lambda: Rate = 1.0
    dice_lambda: Rate = 1.0


@dataclass(frozen=True, kw_only=True)
class DiCE(_Settings):
    """Foerster et al. (2018). It uses no Value, Advantage, Baseline or Control node."""

    gae_lambda: ClassVar[float] = 1.0
    dice_lambda: ClassVar[float] = 1.0


@dataclass(frozen=True, kw_only=True)
class DiCEWithBaseline(_Settings):
    """Mao et al. (2019): Loaded DiCE with both lambdas at 1."""

    gae_lambda: ClassVar[float] = 1.0
    dice_lambda: ClassVar[float] = 1.0


@dataclass(frozen=True, kw_only=True)
class LVC(_Settings):
    """Rothfuss et al. (2018): Loaded DiCE without the past, so biased above first order."""

    gae_lambda: ClassVar[float] = 1.0
    dice_lambda: ClassVar[float] = 0.0


@dataclass(frozen=True, kw_only=True)
class Surrogate(_Settings):
    """Schulman et al. (2015): log-prob times advantage, which is right at first order only."""

    gae_lambda: Rate = 1.0
    dice_lambda: ClassVar[float] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.off_policy:
            raise InputError(
                "Surrogate has no importance ratio, so off_policy cannot be True. "
                "LoadedDiCE(dice_lambda=0, off_policy=True) is the TRPO and PPO surrogate."
            )


Estimator = LoadedDiCE | DiCE | DiCEWithBaseline | LVC | Surrogate
ESTIMATORS: dict[str, type[Estimator]] = {kind.__name__: kind for kind in get_args(Estimator)}


def estimator_as_dict(estimator: Estimator) -> dict[str, Any]:
    """The kind and the settings. A rate that is an array, whose value is never read, is None."""
    settings = {field.name: getattr(estimator, field.name) for field in fields(estimator)}
    return {"kind": type(estimator).__name__} | {
        name: value if isinstance(value, float | bool) else None for name, value in settings.items()
    }


def check_estimator(estimator: object) -> None:
    if not isinstance(estimator, Estimator):
        raise InputError(
            f"estimator must be settings such as LoadedDiCE(discount=0.99), but is {estimator!r}"
        )
