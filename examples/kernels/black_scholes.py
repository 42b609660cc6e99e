"""Prices of European options by the Black-Scholes formula."""

import math

import numpy as np

from warpwise import lang as cuda

SQRT_HALF = math.sqrt(0.5)


@cuda.jit(device=True)
def normal_cdf(x):
    return 0.5 * math.erfc(-x * SQRT_HALF)


@cuda.jit
def black_scholes(spot, strike, years, rate, volatility, call, put):
    i = cuda.grid(1)
    if i >= spot.size:
        return
    spread = volatility * math.sqrt(years[i])
    d1 = (math.log(spot[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
    d2 = d1 - spread
    discounted = strike[i] * math.exp(-rate * years[i])
    call[i] = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d2)
    put[i] = discounted * normal_cdf(-d2) - spot[i] * normal_cdf(-d1)


def main():
    spot = np.linspace(80, 120, 5, dtype=np.float32)
    strike, years = np.full_like(spot, 100), np.ones_like(spot)
    call, put = np.empty_like(spot), np.empty_like(spot)
    black_scholes.forall(spot.size)(spot, strike, years, np.float32(0.05), np.float32(0.2), call, put)
    print("spot", spot, "\ncall", call.round(2), "\nput ", put.round(2))


if __name__ == "__main__":
    main()
