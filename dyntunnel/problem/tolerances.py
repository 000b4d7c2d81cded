"""Numerical tolerances that several algorithms share.

Each is relative or in unit coordinates, except `TINY`.
"""

import sys

#: Machine epsilon of float64.
EPSILON = sys.float_info.epsilon
#: Added to a divisor that may be zero.
TINY = 1e-300
#: The smallest change of a coordinate that reliably survives rounding: a few ulps.
MIN_RELATIVE_STEP = 1e-15
#: The error of a number that was written with 15 significant digits, as spreadsheets do.
TEXT_ROUNDING = 1e-14
#: The error of a value that comes from a few floating-point operations.
ARITHMETIC_ROUNDING = 1e-14
#: The error of a long sum, such as an objective value whose terms are added in another order.
SUMMATION_ROUNDING = 1e-13
#: A shorter distance in unit coordinates is near the rounding error of a computed point.
COORDINATE_ROUNDING = 1e-13
#: The relative singular value below which normalized vectors count as linearly dependent.
RANK_TOLERANCE = 1e-7
#: A descent whose iterations move less than this, in unit coordinates, has stopped progressing.
NEGLIGIBLE_STEP = 1e-7
#: A smaller decrease of the objective does not justify further evaluations.
NEGLIGIBLE_GAIN = 1e-10
