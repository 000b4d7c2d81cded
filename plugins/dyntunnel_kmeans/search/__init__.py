"""The search for centers: the objective, its local optimizers, its escape, and a fit's pipeline.

Terms, in addition to the notation in `kernels`:

    descent     a run of Lloyd's or Hartigan's method to a local minimum
    trial       one random swap: move a center, reconverge its neighborhood, accept or reject
    tunneling   the framework's term for escaping a local minimum; here, running trials
    coreset     a small set of weighted points that stands in for all rows; see `rows.summaries`
    stage       one call of `dyntunnel.minimize`, which tunnels on one coreset
    draft       a fit with ``effort="draft"``: an initialization and a few passes, with no stage
"""
