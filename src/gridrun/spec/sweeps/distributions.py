"""The distributions that a sweep may name, and how numbers are drawn from them."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps.limits import MAX_EXPERIMENTS
from gridrun.spec.sweeps.values import Distribution

# Names and order are NumPy's.
PARAMETERS: dict[str, tuple[str, ...]] = {
    "uniform": ("low", "high"),
    "log_uniform": ("low", "high"),
    "randint": ("low", "high"),
    "normal": ("loc", "scale"),
    "beta": ("a", "b"),
    "binomial": ("n", "p"),
    "chisquare": ("df",),
    "exponential": ("scale",),
    "f": ("dfnum", "dfden"),
    "gamma": ("shape", "scale"),
    "geometric": ("p",),
    "gumbel": ("loc", "scale"),
    "hypergeometric": ("ngood", "nbad", "nsample"),
    "laplace": ("loc", "scale"),
    "logistic": ("loc", "scale"),
    "lognormal": ("mean", "sigma"),
    "logseries": ("p",),
    "negative_binomial": ("n", "p"),
    "noncentral_chisquare": ("df", "nonc"),
    "noncentral_f": ("dfnum", "dfden", "nonc"),
    "pareto": ("a",),
    "poisson": ("lam",),
    "power": ("a",),
    "rayleigh": ("scale",),
    "standard_cauchy": (),
    "standard_exponential": (),
    "standard_gamma": ("shape",),
    "standard_normal": (),
    "standard_t": ("df",),
    "triangular": ("left", "mode", "right"),
    "vonmises": ("mu", "kappa"),
    "wald": ("mean", "scale"),
    "weibull": ("a",),
    "zipf": ("a",),
}

_WHOLE = {"randint": 2, "binomial": 1, "hypergeometric": 3}  # how many leading parameters

# NumPy checks the rest. Outside these bounds it takes reversed ends, overflows or never returns.
_RULES: dict[str, tuple[Callable[..., bool], str]] = {
    "uniform": (lambda low, high: low < high, "low below high"),
    "log_uniform": (lambda low, high: 0 < low < high, "0 < low < high (values, not exponents)"),
    "randint": (lambda low, high: low < high, "low below high"),
    "binomial": (lambda n, p: n <= 1e9, "n of at most 1e9"),
    "geometric": (lambda p: p >= 1e-9, "p of at least 1e-9"),
    "hypergeometric": (lambda *sizes: max(sizes) <= 1e9, "parameters of at most 1e9"),
    "negative_binomial": (lambda n, p: n <= 1e9 and p >= 1e-6, "n <= 1e9 and p >= 1e-6"),
    "vonmises": (lambda mu, kappa: kappa <= 1e6, "kappa of at most 1e6"),
    "zipf": (lambda a: 1.01 <= a <= 100, "a between 1.01 and 100"),
}


def make_distribution(name: str, numbers: Sequence[float], typed: str) -> Distribution:
    """Tell the parameters from the count, and refuse what is wrong without drawing."""
    names = PARAMETERS[name]
    if len(numbers) - len(names) not in (0, 1):
        raise InvalidInput(
            f"{typed} has the wrong number of parameters. Write {name}({', '.join(names)}), "
            f"or {name}({', '.join([*names, 'count'])}) for a fixed number of values."
        )
    parameters, rest = list(numbers[: len(names)]), numbers[len(names) :]
    for index in range(_WHOLE.get(name, 0)):
        if parameters[index] % 1:
            raise InvalidInput(f"{typed} has a fraction for {names[index]}. Give a whole number.")
        parameters[index] = int(parameters[index])
    if name in _RULES and not _RULES[name][0](*parameters):
        raise InvalidInput(f"{typed} cannot be drawn from. Give {_RULES[name][1]}.")
    if rest and (rest[0] % 1 or not 1 <= rest[0] <= MAX_EXPERIMENTS):
        raise InvalidInput(
            f"{typed} has a count of {rest[0]}. "
            f"Give a whole number from 1 to {MAX_EXPERIMENTS:,} as the last parameter."
        )
    return Distribution(name, tuple(parameters), int(rest[0]) if rest else None)


class Sampler:
    """Draws for one sweep. The same seed and stream give the same numbers."""

    def __init__(self, distribution: Distribution, typed: str, seed: int, stream: int) -> None:
        from numpy import random

        self._distribution = distribution
        self._typed = typed
        # Client and server may hold different NumPy versions. RandomState's streams are frozen
        # across them; Generator's are not.
        self._state = random.RandomState(random.MT19937([stream, seed]))

    def draw(self, count: int) -> list[str]:
        try:
            numbers = self._numbers(count)
        except (ValueError, OverflowError, TypeError) as error:
            name = self._distribution.name
            raise InvalidInput(
                f"{self._typed} cannot be drawn from, as NumPy finds: {error}. "
                f"Check the parameters of {name}({', '.join(PARAMETERS[name])})."
            ) from error
        if not all(map(math.isfinite, numbers)):
            raise InvalidInput(
                f"{self._typed} gives numbers that are not finite. Give less extreme parameters."
            )
        return [format_number(number) for number in numbers]

    def _numbers(self, count: int) -> list[float]:
        name, parameters = self._distribution.name, self._distribution.parameters
        if name == "log_uniform":
            low, high = map(float, parameters)
            powers = self._state.uniform(math.log(low), math.log(high), count).tolist()
            return [min(max(math.exp(power), low), high) for power in powers]
        whole = _WHOLE.get(name, 0)
        arguments = [*parameters[:whole], *map(float, parameters[whole:])]
        numbers: list[float] = getattr(self._state, name)(*arguments, size=count).tolist()
        return numbers


def format_number(number: float) -> str:
    """Text that reads back as `number`, and that argparse does not take for a flag."""
    text = repr(number)
    return format(Decimal(text), "f") if number < 0 and "e" in text else text
