"""The fp16 MAC array and accumulator, bit for bit.

A MAC cell aligns the products of one block of channels to their largest exponent, in steps of
four bits. It does so while each product is still the two words of a carry-save sum of Booth
terms, and cuts both, so the last bits depend on that sum's wiring. The accumulator then adds
block after block with a 40-bit mantissa.
"""

from typing import Any

import numpy as np
from numba import int32, int64, uint32

from npulab.kernels import inner_kernel, kernel
from npulab.nvdla.layout import Array

_LANES = 128  # kernels worked on together, so that their digits stay in the cache
_ABSENT = -64  # the exponent of a zero, which is too small to count
# Each Booth term carries this bit in place of a sign; together they add _SIGN_BITS.
_SIGN_BIT, _SIGN_BITS = 0x10000, 0x55550000
_EXPONENT_BIAS = 50  # of a product of two mantissas


def _decoded() -> tuple[Array, Array, Array]:
    """For every fp16 word: its signed mantissa, its exponent over four, and its Booth digits."""
    words = np.arange(1 << 16)
    exponents, signs = words >> 10 & 31, 1 - 2 * (words >> 15)
    mantissas = (words & 0x3FF | (exponents > 0) << 10) << np.maximum(exponents, 1) % 4
    codes = (mantissas << 1)[:, None] >> 2 * np.arange(8) & 7
    digits = np.array([0, 1, 1, 2, -2, -1, -1, 0])[codes] * signs[:, None]
    coarse = np.where(mantissas, exponents // 4, _ABSENT)
    return (mantissas * signs).astype(np.int32), coarse.astype(np.int8), digits.astype(np.int8)


_MANTISSAS, _EXPONENTS, _DIGITS = _decoded()


@inner_kernel
def _carry_save(a: Any, b: Any, c: Any) -> Any:
    return int32(a ^ b ^ c), int32((a & b | a & c | b & c) << 1)


@inner_kernel
def _booth_term(digit: Any, mantissa: Any, place: int) -> Any:
    """A negative term is inverted, and the one that completes its negation comes apart."""
    term = int32(int32(digit) * mantissa)
    negative = int32(term < 0)
    return int32((term + _SIGN_BIT - negative) << place), int32(negative << place)


@inner_kernel
def _four_terms(digits: Any, first: int, lane: Any, mantissa: Any, place: int) -> Any:
    a, one_a = _booth_term(digits[first, lane], mantissa, place)
    b, one_b = _booth_term(digits[first + 1, lane], mantissa, place + 2)
    c, one_c = _booth_term(digits[first + 2, lane], mantissa, place + 4)
    d, one_d = _booth_term(digits[first + 3, lane], mantissa, place + 6)
    total, carry = _carry_save(a, int32(b | one_a), int32(c | one_b))
    total, carry = _carry_save(total, carry, int32(d | one_c))
    return _carry_save(total, carry, one_d)


@kernel
def _accumulate(image: Any, weights: Any, tables: Any, steps: Any, block: int, sums: Any) -> None:
    """`image` is (rows, columns, channels), `weights` (R, S, channels, kernels), both as words."""
    _, exponents, booth = tables
    down, across, row_gap, column_gap = steps
    digits, coarse = np.zeros((block, 8, _LANES), np.int8), np.zeros((block, _LANES), np.int8)
    largest, totals = np.zeros(_LANES, np.int8), np.zeros(_LANES, np.int64)
    units = 2.0 ** (4 * np.arange(16) - _EXPONENT_BIAS)
    words = sums.view(np.int64)
    for first in range(0, weights.shape[3], _LANES):
        lanes = min(_LANES, weights.shape[3] - first)
        padded = uint32((lanes + 15) // 16 * 16)  # whole vectors
        for start in range(0, image.shape[2], block):
            depth = min(block, image.shape[2] - start)
            for r, s in np.ndindex(weights.shape[:2]):
                for channel in range(depth):
                    for lane in range(lanes):
                        word = weights[r, s, start + channel, first + lane]
                        coarse[channel, lane] = exponents[word]
                        for place in range(8):
                            digits[channel, place, lane] = booth[word, place]
                for y, x in np.ndindex(sums.shape[:2]):
                    pixel = image[y * down + r * row_gap, x * across + s * column_gap, start:]
                    _block_sum(pixel, depth, tables, digits, coarse, padded, largest, totals)
                    for lane in range(lanes):
                        sums[y, x, first + lane] += totals[lane] * units[largest[lane]]
                    for lane in range(lanes):
                        words[y, x, first + lane] = (
                            words[y, x, first + lane] + (1 << 13) >> 14 << 14
                        )


@inner_kernel
def _block_sum(
    pixel: Any,
    depth: int,
    tables: Any,
    digits: Any,
    coarse: Any,
    lanes: Any,
    largest: Any,
    totals: Any,
) -> None:
    """One cycle of the array: the aligned sum over a block of channels, for each kernel."""
    mantissas, exponents, _ = tables
    for lane in range(_LANES):
        largest[lane], totals[lane] = 0, 0
    for channel in range(depth):
        exponent = exponents[pixel[channel]]
        for lane in range(_LANES):
            largest[lane] = max(largest[lane], np.int8(coarse[channel, lane] + exponent))
    for channel in range(depth):
        mantissa, exponent = mantissas[pixel[channel]], exponents[pixel[channel]]
        if mantissa == 0:
            continue
        own, own_coarse = digits[channel], coarse[channel]
        for lane in range(lanes):
            low, low_carry = _four_terms(own, 0, lane, mantissa, 0)
            high, high_carry = _four_terms(own, 4, lane, mantissa, 8)
            total, carry = _carry_save(low, low_carry, high)
            total, carry = _carry_save(total, carry, high_carry)
            gap = int32(4 * (largest[lane] - own_coarse[lane] - exponent))
            shift = uint32(gap & 31)
            cut = uint32(uint32(total) >> shift) + uint32(uint32(carry) >> shift)
            product = int32(cut - uint32(uint32(_SIGN_BITS) >> shift))
            totals[lane] += int64(product if gap < 32 else int32(0))


def fp16_convolution(
    image: Array, weights: Array, steps: tuple[int, ...], size: tuple[int, int], block: int
) -> Array:
    """The float32 (kernels, *size) of a padded fp16 `image` (C, H, W) and `weights` (K, C, R, S).

    `steps` are the strides and then the dilations, and `block` the channels of one cycle.
    """
    sums = np.zeros((*size, len(weights)))
    pixels = np.ascontiguousarray(image.transpose(1, 2, 0)).view(np.uint16)
    taps = np.ascontiguousarray(weights.transpose(2, 3, 1, 0)).view(np.uint16)
    _accumulate(pixels, taps, (_MANTISSAS, _EXPONENTS, _DIGITS), steps, block, sums)
    # Both of the accumulator's roundings take halves away from zero.
    rounded = (sums.view(np.int64) + (1 << 28) >> 29 << 29).view(np.float64)
    return rounded.astype(np.float32).transpose(2, 0, 1)
