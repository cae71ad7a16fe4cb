"""The tables and figures of mattout2006.py, beside the values that the paper prints."""

from itertools import combinations

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

PRIORS = ("sc", "int", "valid", "invalid")
MODELS = [subset for size in range(1, 5) for subset in combinations(PRIORS, size)]
NAMES = [" + ".join(model) for model in MODELS]
AUC, BY_SIDE, BY_PEAKS = range(3)  # the last axis of the scores
RULES = {BY_SIDE: "own side", BY_PEAKS: "two peaks"}
SWEPT_BETAS = np.array([5e-5, 5e-4, 5e-3, 5e-2, 0.5, 5.0, 50.0])

# The paper's Table 1 (15 ReML rows, then 4 of the L-curve), Table 2 and Table 3.
PAPER_AUC = [
    *(0.7883, 0.7944, 0.8560, 0.4994, 0.7999, 0.8211, 0.7931, 0.8211, 0.7962, 0.8536),
    *(0.8211, 0.7972, 0.8211, 0.8211, 0.8206, 0.7770, 0.7746, 0.8560, 0.4994),
]
PAPER_EVIDENCE = np.array(
    [
        *(205.2, 208.4, 215.6, 131.5, 207.4, 214.1, 204.9, 214.9, 207.4, 213.2),
        *(211.5, 207.2, 214.7, 212.7, 211.3),
    ]
)
PAPER_FACTORS = {("sc",): (7047, 0.8), ("sc", "int"): (60, 0.8), ("int",): (655, 0.4)}
PAPER_UNDER_2_CM = {0: "55%", 1: "65%", 2: "over 90%", 15: "20%", 16: "30%", 17: "over 90%"}
ROWS = [f"ReML, {name}" for name in NAMES] + [f"L-curve, {name}" for name in PRIORS]


def plus(model, prior):
    """Return the index of a model with one more prior."""
    return MODELS.index(tuple(name for name in PRIORS if name in (*model, prior)))


def pairs(prior):
    """Return the indices of the seven models without a prior, and of the same with it."""
    without = [model for model in MODELS if prior not in model]
    return [MODELS.index(model) for model in without], [plus(model, prior) for model in without]


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["-"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")


def accuracy(scores):
    """Format the scores (n_simulations, 3) of one inversion."""
    auc = f"{scores[:, AUC].mean():.3f} ± {stats.sem(scores[:, AUC]):.3f}"
    return [auc, *(f"{np.mean(scores[:, rule] < 0.02):.0%}" for rule in RULES)]


def table_1(results):
    rows = []
    for i, name in enumerate(ROWS if "scores" in results else ()):
        auc, *close = accuracy(results["scores"][:, i])
        rows.append([name, auc, f"{PAPER_AUC[i]:.3f}", *close, PAPER_UNDER_2_CM.get(i, "")])
    if "default" in results:
        auc, *close = accuracy(results["default"])
        rows.append(["Default priors", auc, "", *close, ""])
    header = ["Inversion", "AUC", "Paper", *(f"Under 2 cm, {r}" for r in RULES.values()), "Paper"]
    if rows:
        print_table("Table 1", header, rows)


def findings(scores):
    """Test the paper's contrasts. A two-level main effect in its ANOVA is a paired t, squared."""
    without, with_it = pairs("invalid")
    contrasts = {
        "ReML less L-curve, four single priors": (range(15, 19), range(4), "81.0"),
        "ReML less L-curve, sc": ([15], [0], ""),
        "ReML less L-curve, int": ([16], [1], ""),
        "Adding the valid prior": (*pairs("valid"), "2565"),
        "Adding the invalid prior": (without, with_it, "0.14"),
    }
    rows = []
    for name, (before, after, paper_f) in contrasts.items():
        change = (scores[:, list(after)][..., AUC] - scores[:, list(before)][..., AUC]).mean(axis=1)
        paper = np.mean(np.take(PAPER_AUC, after) - np.take(PAPER_AUC, before))
        test = stats.ttest_1samp(change, 0)
        measured = f"{change.mean():+.4f} ± {stats.sem(change):.4f}"
        close = 100.0 * (scores[..., BY_PEAKS] < 0.02)
        closer = (close[:, list(after)] - close[:, list(before)]).mean(axis=1)
        gained = f"{closer.mean():+.1f} ± {stats.sem(closer):.1f}"
        rows.append([name, measured, f"{paper:+.4f}", f"{test.statistic**2:.1f}", paper_f, gained])
    header = ["Contrast", "Change in AUC", "Paper", "F", "Paper", "Change in % under 2 cm"]
    print_table("Findings", header, rows)


def sweep(results):
    rows = []
    for i, name in enumerate(PRIORS[:2]):
        scores = results["sweep"][:, i]
        close = (scores[..., BY_PEAKS] < 0.02).mean(axis=0)
        cells = map("{:.3f}, {:.0%}".format, scores[..., AUC].mean(axis=0), close, strict=True)
        picks = (f"{beta:.2g}" for beta in np.median(results["betas"][:, i], axis=0))
        rows.append([name, *cells, *picks])
    header = ["Prior", *(f"β = {beta:g}" for beta in SWEPT_BETAS), "ReML's β", "L-curve's β"]
    print_table("AUC and share under 2 cm at fixed β; the median β that is chosen", header, rows)


def tables_2_and_3(results):
    criteria = [results["likelihood"], results["evidence"]]
    relative = [values - values[:, [2]] for values in criteria]
    columns = [PAPER_EVIDENCE - PAPER_EVIDENCE[2], relative[0][0], *np.median(relative, axis=1)]
    print_table(
        "Table 2: log evidence, less that of the valid prior alone",
        ["Model", "Paper", "Likelihood, first data set", "Likelihood, median", "Evidence, median"],
        [[name, *(f"{column[i]:.1f}" for column in columns)] for i, name in enumerate(NAMES)],
    )
    rows = []
    for model, factors in sorted(PAPER_FACTORS.items(), key=lambda item: MODELS.index(item[0])):
        for prior, factor in zip(("valid", "invalid"), factors, strict=True):
            gains = [
                each[:, plus(model, prior)] - each[:, MODELS.index(model)] for each in criteria
            ]
            medians = (f"{np.median(gain):.1f}" for gain in gains)
            wins = f"{np.mean(gains[1] > np.log(20)):.0%}"
            rows.append([" + ".join(model), prior, f"{np.log(factor):.1f}", *medians, wins])
    header = ["Model", "Added", "Paper", "Likelihood, median", "Evidence, median", "Strong wins"]
    print_table("Table 3: log Bayes factors for adding a location prior", header, rows)


def chosen_by(results, criterion):
    """Return each simulation's best model; a tie within 0.01 nats goes to the simpler."""
    values = results[criterion]
    return np.argmax(values > values.max(axis=1, keepdims=True) - 0.01, axis=1)


def agreement(results):
    rows = []
    for criterion in ("likelihood", "evidence"):
        best, cells = chosen_by(results, criterion), []
        for rule in RULES:
            errors = results["scores"][:, :15, rule]
            cells.append(np.mean(errors[np.arange(len(best)), best] == errors.min(axis=1)))
        cells.append(np.mean(["valid" in MODELS[i] for i in best]))
        rows.append([criterion, *(f"{cell:.0%}" for cell in cells)])
    header = ["Criterion", *(f"Least error, {rule}" for rule in RULES.values()), "Has valid prior"]
    print_table("The chosen model (paper: least error in 87%)", header, rows)


def error_histograms(errors, panels, labels, n_columns):
    """Draw one panel for each title, with the errors of its pair of inversions."""
    n_rows = -(-len(panels) // n_columns)
    figure = Figure((2.2 * n_columns, 1.9 * n_rows + 0.4), layout="constrained")
    axes = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).ravel()
    edges = [0, 1e-9, 0.01, 0.02, 0.03, 0.04, np.inf]
    for ax, (title, pair) in zip(axes, panels.items(), strict=False):
        for shift, index, label in zip((-0.2, 0.2), pair, labels, strict=True):
            shares = 100 * np.histogram(errors[:, index], edges)[0] / len(errors)
            ax.bar(np.arange(len(shares)) + shift, shares, 0.4, label=label)
        ax.set_xticks(range(6), ["0", "<1", "<2", "<3", "<4", "more"], fontsize=8)
        ax.set_title(title, fontsize=10)
    for ax in axes[len(panels) :]:
        ax.remove()
    axes[0].legend(fontsize=8)
    figure.supxlabel("Localisation error (cm)", fontsize=10)
    figure.supylabel("Simulations (%)", fontsize=10)
    return figure


def chosen_models(results):
    figure = Figure((8.8, 3.6), layout="constrained")
    ax = figure.subplots()
    choices = {
        "Greatest evidence": chosen_by(results, "evidence"),
        "Greatest likelihood (ties to the simpler)": chosen_by(results, "likelihood"),
        "Least error (ties to the simpler)": results["scores"][:, :15, BY_SIDE].argmin(axis=1),
    }
    for shift, (label, chosen) in zip((-0.27, 0, 0.27), choices.items(), strict=True):
        shares = 100 * np.bincount(chosen, minlength=15) / len(chosen)
        ax.bar(np.arange(15) + shift, shares, 0.27, label=label)
    ax.set_xticks(range(15), NAMES, rotation=35, ha="right", fontsize=8)
    ax.set_ylabel("Simulations (%)")
    ax.legend(fontsize=8)
    return figure


def save_figures(results, folder):
    errors = results["scores"][:, :, BY_SIDE]
    singles = {name: (15 + i, i) for i, name in enumerate(PRIORS)}
    figures = {3: error_histograms(errors, singles, ("L-curve", "ReML"), 4)}
    for number, prior in ((5, "valid"), (6, "invalid")):
        panels = {NAMES[pair[0]]: pair for pair in zip(*pairs(prior), strict=True)}
        figures[number] = error_histograms(errors, panels, ("alone", f"with {prior}"), 4)
    figures[7] = chosen_models(results)
    folder.mkdir(parents=True, exist_ok=True)
    for number, figure in figures.items():
        figure.savefig(folder / f"mattout2006-figure{number}.png", dpi=90)


def report(results, folder=None):
    """Print the tables in Markdown, and save the figures if there is a folder for them."""
    if "cost" in results:
        print(f"The 19 inversions cost {np.median(results['cost']):.0f} inverses of 130 × 130.")
    table_1(results)
    if "sweep" in results:
        sweep(results)
    if "scores" not in results:
        return
    findings(results["scores"])
    tables_2_and_3(results)
    agreement(results)
    if folder:
        save_figures(results, folder)
