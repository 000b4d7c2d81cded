"""K-means with size bounds, fixed centers and outliers.

Sources: Bradley, Bennett and Demiriz (2000), "Constrained K-Means Clustering", for the assignment
as a minimum-cost flow; Cuesta-Albertos, Gordaliza and Matrán (1997), "Trimmed k-Means: An Attempt
to Robustify Quantizers".

Notation, in addition to that of `kernels`: a cluster's *load* is its weight sum, and p_j is its
dual price. Arrays over clusters have shape (k + 1,), and the last entry is the outlier cluster.
"""
