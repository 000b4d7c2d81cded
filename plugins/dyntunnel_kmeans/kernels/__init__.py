"""The numba kernels: distances, assignment, seeding, Hartigan's moves and random swap.

Notation, throughout the plugin:

    n, d, k     the numbers of rows, columns and clusters
    x_i, w_i    row i, of shape (d,), and its weight; `i` is always a row index
    c_j, W_j    center j, of shape (d,), and the weight sum of its rows; `j` is a cluster index
    inertia     sum_i w_i |x_i - c_label(i)|^2, the K-means objective
    gain        a decrease in the inertia
    pass        one sweep over the rows. A full pass reassigns all; others skip rows, see `drift`
    values      the stored entries of a matrix: n d if it is dense, and the nonzeros if sparse

Kernels allocate nothing, so their callers pass in outputs and scratch arrays. numba cannot read a
dataclass, so a module binds the options that its kernels use to private module constants.

The package must stay flat, because the source digest in `cache` covers only the files beside it.
"""
