"""The Monte Carlo price of a call on the mean of three assets that follow geometric Brownian motions.

    python3 basket.py SPOT1 SPOT2 SPOT3 VOLATILITY1 VOLATILITY2 VOLATILITY3 CORRELATION RATE YEARS [PATHS]

It needs only the standard library. The last line printed is the price.
"""

import math
import random
import sys

STRIKE = 100.0


def main() -> None:
    numbers = [float(word) for word in sys.argv[1:10]]
    spots, volatilities, (correlation, rate, years) = numbers[:3], numbers[3:6], numbers[6:]
    paths = int(sys.argv[10]) if len(sys.argv) > 10 else 2_000
    # Seeded by its arguments: the noise is independent between points, and a run can be repeated.
    normal = random.Random(" ".join(sys.argv[1:])).gauss
    common, own = math.sqrt(correlation * years), math.sqrt((1 - correlation) * years)
    payoff = 0.0
    for _ in range(paths):
        market = common * normal()
        prices = [
            spot * math.exp((rate - volatility**2 / 2) * years + volatility * (market + own * normal()))
            for spot, volatility in zip(spots, volatilities)
        ]
        payoff += max(sum(prices) / len(prices) - STRIKE, 0.0)
    print(f"simulated {paths} paths")
    print(math.exp(-rate * years) * payoff / paths)


main()
