"""Win rates, ranks and paired comparisons. Runs are given as {experiment: {seed: run}}."""

from collections import defaultdict

import numpy as np
from scipy import stats

from ..tables import print_table
from .runner import PEER_SEED_COUNT, load_peer_runs
from .suites import SUITES

BOOTSTRAP_SAMPLE_COUNT = 4000
#: On each problem, whichever of "GP" and "log GP" has the higher win rate against the other.
BETTER_GP = "better GP"


def round_scores(scores):
    """Round to the three significant digits at which scores are compared."""
    return np.array([float(f"{score:.3g}") for score in scores])


def get_scores(runs):
    return round_scores(run.score for run in runs)


def compute_outcomes(scores, other_scores):
    """Return 1 where `scores` is lower, 0.5 for a tie and 0 where it is higher."""
    return (scores < other_scores) + 0.5 * (scores == other_scores)


def compute_win_rate(runs, other_runs):
    """Return the probability that one of `runs` ends below one of `other_runs`."""
    return compute_outcomes(get_scores(runs)[:, None], get_scores(other_runs)).mean()


def compute_median_score(runs):
    return round_scores([np.median([run.score for run in runs])])[0]


def format_mean_with_interval(rates):
    """Format the mean of the problems' rates, with a 95% bootstrap interval over problems."""
    samples = np.random.default_rng(0).choice(rates, (BOOTSTRAP_SAMPLE_COUNT, len(rates)))
    lower, upper = np.quantile(samples.mean(axis=1), [0.025, 0.975])
    return f"{np.mean(rates):.0%} ({lower:.0%} to {upper:.0%})"


def format_own_time(grouped_runs):
    """Average the problems' medians, which exclude the imports of a process's first run."""
    medians = [np.median([run.own_milliseconds for run in runs]) for runs in grouped_runs]
    return f"{np.mean(medians):.3g}"


def load_peers(experiment):
    """Map each peer that has stored runs to them."""
    peers = {peer: load_peer_runs(experiment, peer) for peer in SUITES[experiment.suite].peers}
    peers = {peer: runs for peer, runs in peers.items() if runs}
    if "GP" in peers and "log GP" in peers:
        is_log_better = compute_win_rate(peers["log GP"], peers["GP"]) >= 0.5
        peers[BETTER_GP] = peers["log GP" if is_log_better else "GP"]
    return peers


def group_experiments(experiments):
    """Map a title to the experiments of each suite, mode and split."""
    groups = defaultdict(list)
    for experiment in sorted(experiments, key=lambda experiment: experiment.is_held_out):
        groups[experiment.suite, experiment.mode].append(experiment)
    titled_groups = {}
    for (suite, mode), members in groups.items():
        held_out = [experiment for experiment in members if experiment.is_held_out]
        splits = {"development": members[: len(members) - len(held_out)], "held out": held_out}
        if all(splits.values()):
            splits["all"] = members
        titled_groups |= {
            f"{suite}, {mode}, {name}": splits[name] for name in splits if splits[name]
        }
    return titled_groups


def compute_mean_ranks(own_runs, peer_runs):
    """Rank by median score among the solvers that have runs on every problem."""
    complete = {peer: runs for peer, runs in peer_runs.items() if len(runs) == len(own_runs)}
    complete.pop(BETTER_GP, None)
    solvers = {"dyntunnel": own_runs} | complete
    medians = [[*map(compute_median_score, runs.values())] for runs in solvers.values()]
    ranks = stats.rankdata(medians, axis=0).mean(axis=1)
    return {solver: f"{rank:.2f}" for solver, rank in zip(solvers, ranks, strict=True)}


def generate_summary_rows(own_runs, peer_runs):
    ranks = compute_mean_ranks(own_runs, peer_runs)
    yield ["dyntunnel", "", "", ranks["dyntunnel"], format_own_time(own_runs.values()), ""]
    for peer, grouped_runs in peer_runs.items():
        pairs = [(own_runs[experiment], runs) for experiment, runs in grouped_runs.items()]
        own, other = np.array([[*map(compute_median_score, pair)] for pair in pairs]).T
        stored_count = sum(map(len, grouped_runs.values()))
        yield [
            peer,
            format_mean_with_interval([compute_win_rate(*pair) for pair in pairs]),
            f"{np.sum(own < other)}-{np.sum(own > other)}",
            ranks.get(peer, ""),
            format_own_time(grouped_runs.values()),
            f"{stored_count} of {PEER_SEED_COUNT * len(own_runs)}",
        ]


def generate_problem_rows(own_runs, peer_runs):
    for experiment, runs in own_runs.items():
        row = [experiment.problem, f"{compute_median_score(runs):g}; {get_scores(runs).max():g}"]
        for grouped_runs in peer_runs.values():
            if other := grouped_runs.get(experiment):
                scores = f"{compute_median_score(other):g}; {get_scores(other).max():g}"
                row.append(f"{scores}; {compute_win_rate(runs, other):.0%}")
            else:
                row.append("")
        yield row


def print_worst_runs(own_runs, random_runs):
    """Count the total failures, which a median hides."""
    counts = {
        experiment.problem: np.sum(get_scores(own_runs[experiment]) > get_scores(runs).max())
        for experiment, runs in random_runs.items()
    }
    failures = ", ".join(f"{problem}: {count}" for problem, count in counts.items() if count)
    print(f"\nRuns that end above random search's worst: {failures or 'none'}")


def print_report(runs, by_problem):
    for title, experiments in group_experiments(runs).items():
        own_runs = {experiment: list(runs[experiment].values()) for experiment in experiments}
        peer_runs = defaultdict(dict)
        for experiment in experiments:
            for peer, stored_runs in load_peers(experiment).items():
                peer_runs[peer][experiment] = stored_runs
        print(f"\n## {title}")
        header = ["Solver", "Our win rate", "Won-lost", "Mean rank", "Own ms", "Stored runs"]
        print_table(header, generate_summary_rows(own_runs, peer_runs))
        print_worst_runs(own_runs, peer_runs.get("random", {}))
        if by_problem and not title.endswith("all"):
            peer_runs.pop(BETTER_GP, None)
            header = ["Median; worst; our win rate", "dyntunnel", *peer_runs]
            print_table(header, generate_problem_rows(own_runs, peer_runs))


def compute_paired_win_rate(new_runs, old_runs):
    """Compare runs of equal seed."""
    seeds = new_runs.keys() & old_runs.keys()
    new, old = (get_scores(runs[seed] for seed in seeds) for runs in (new_runs, old_runs))
    return compute_outcomes(new, old).mean()


def generate_comparison_rows(old_runs, new_runs, by_problem):
    rates = {
        experiment: compute_paired_win_rate(runs, old_runs[experiment])
        for experiment, runs in new_runs.items()
        if runs.keys() & old_runs.get(experiment, {}).keys()
    }
    if not rates:
        raise ValueError("the two files have no problem, mode and seed in common")
    for title, experiments in group_experiments(rates).items():
        yield [title, format_mean_with_interval([rates[experiment] for experiment in experiments])]
        for experiment in experiments if by_problem and not title.endswith("all") else ():
            old, new = (compute_median_score(r[experiment].values()) for r in (old_runs, new_runs))
            yield [f"- {experiment.problem}", f"{rates[experiment]:.0%}; median {old:g} to {new:g}"]
    rates_by_problem = defaultdict(list)
    for experiment, rate in rates.items():
        rates_by_problem[experiment.suite, experiment.problem].append(rate)
    yield ["Pooled", format_mean_with_interval([*map(np.mean, rates_by_problem.values())])]


def print_comparison(old_runs, new_runs, by_problem):
    header = ["Problems", "Paired win rate of new against old"]
    print_table(header, generate_comparison_rows(old_runs, new_runs, by_problem))
