"""Fits the polynomials of the built-in functions, and prints compiler/src/lower/arithmetic/coefficients.rs.

Each is a weighted least-squares fit at Chebyshev nodes in 60 digits, which comes within a small factor of the best
uniform error. Needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp

Function = Callable[[Any], Any]
mp.mp.dps = 60


@dataclass
class Fit:
    name: str
    meaning: str
    function: Function
    interval: tuple[float, float]
    degree: int
    weight: Function = lambda _: 1
    single: bool = False


def tail(a: Any) -> Any:
    return mp.erfc(a / mp.sqrt(2)) / 2


def scaled_tail(shift: int) -> Function:
    """The `p` for which `tail(a) = e^(-a^2 / 2) * p(shift / (a + shift)) / (a + shift)`."""
    return lambda w: tail(shift / w - shift) * mp.exp((shift / w - shift) ** 2 / 2) * shift / w


def tail_exponent(a: Any) -> Any:
    return (mp.log(tail(a), 2) + 1) / a


def odd(function: Function, slope: int = 1) -> Function:
    """The `p` for which `function(x) = slope * x + x^3 * p(x^2)`."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - slope) / z


def both(name: str, meaning: str, function: Function, interval: tuple[float, float], degrees: list[int]) -> list[Fit]:
    return [
        Fit(f"{name}_F32", meaning, function, interval, degrees[0], single=True),
        Fit(f"{name}_F64", meaning, function, interval, degrees[1]),
    ]


FITS = [
    *both("EXP", "e^x = 1 + x + x^2 p(x)", lambda x: (mp.expm1(x) - x) / x**2, (-0.347, 0.347), [4, 10]),
    *both("LOG", "2 atanh(x) = 2x + x^3 p(x^2)", odd(lambda x: 2 * mp.atanh(x), 2), (0, 0.0295), [2, 6]),
    *both("ERF", "erf(x) = x + x p(x^2)", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), [6, 11]),
    Fit("EXP2_F32", "2^x = 1 + x p(x)", lambda x: (2**x - 1) / x, (-0.5, 0.5), 5, single=True),
    Fit(
        "ERFC_F32",
        "Phi(-x) = 2^(x p(x) - 1)",
        tail_exponent,
        (0, 7),
        9,
        lambda a: a / (1 + (a / 1.5) ** 2 + (a / 4) ** 18),
        single=True,
    ),
    Fit("COARSE_TAIL_F32", "Phi(-x) = 2^(x p(x) - 1)", tail_exponent, (0, 15), 8, lambda a: a / (1 + a * a / 9), True),
    Fit(
        "TAIL_F32",
        "Phi(-x) = e^(-x^2 / 2) p(3 / (x + 3)) / (x + 3)",
        scaled_tail(3),
        (0.166, 1),
        8,
        lambda w: 1 / scaled_tail(3)(w),
        single=True,
    ),
    Fit(
        "TAIL_F64",
        "Phi(-x) = e^(-x^2 / 2) p((5 - x) / (x + 5)) / (x + 5)",
        lambda t: scaled_tail(5)((1 + t) / 2),
        (-0.78, 1),
        22,
    ),
    Fit("RECIPROCAL_F32", "1 / x = p(x)", lambda x: 1 / x, (1, 2), 2, lambda x: x, single=True),
    *both("SIN", "sin(x) = x + x^3 p(x^2)", odd(mp.sin), (0, 0.64), [2, 6]),
    *both("COS", "cos(x) = 1 + x^2 p(x^2)", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, (0, 0.64), [3, 6]),
    Fit(
        "LONG_LOG_F64",
        "2 atanh(x) = 2x + 2x^3 / 3 + x^5 p(x^2)",
        lambda z: (odd(lambda x: 2 * mp.atanh(x), 2)(z) - mp.mpf(2) / 3) / z,
        (0, 0.0295),
        7,
    ),
    Fit("ATAN_F64", "atan(x) = x + x^3 p(x^2)", odd(mp.atan), (0, 1), 19),
]


def solve(fit: Fit) -> tuple[list[float], float]:
    """The coefficients and the largest weighted error. Each is rounded in turn, and the later ones make up for it."""
    low, high = map(mp.mpf, fit.interval)
    count = 2 * fit.degree + 40
    nodes = [(low + high) / 2 + (high - low) / 2 * mp.cos(mp.pi * (i + 0.5) / count) for i in range(count)]
    left = mp.matrix([fit.function(x) * fit.weight(x) for x in nodes])
    powers = mp.matrix([[x**n * fit.weight(x) for n in range(fit.degree + 1)] for x in nodes])
    coefficients = []
    for n in range(fit.degree + 1):
        exact = mp.lu_solve(powers[:, n:].T * powers[:, n:], powers[:, n:].T * left)[0]
        with mp.workprec(24 if fit.single else 53):
            rounded = +exact
        coefficients.append(float(rounded))
        left -= powers[:, n] * rounded
    return coefficients, float(mp.norm(left, mp.inf))


def main() -> None:
    print("//! Polynomials `p`, constant term first. `tools/fit_functions.py` writes this file.")
    for fit in FITS:
        coefficients, error = solve(fit)
        print(f"\n/// `{fit.meaning}`, for arguments of `p` in `{list(fit.interval)}`; weighted error {error:.0e}.")
        print(f"pub const {fit.name}: &[f64] = &{coefficients};")
    with mp.workprec(1400):
        words = [int(mp.mpf(2) ** (64 * count - 52) / (2 * mp.pi)) % 2**64 for count in range(1, 20)]
    print("\n/// The bits of `2^-52 / (2 pi)` after the point, highest first.")
    print(f"pub const TURNS_PER_RADIAN: &[u64] = &[{', '.join(f'{word:#018x}' for word in words)}];")


if __name__ == "__main__":
    main()
