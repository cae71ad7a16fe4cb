"""The results of comparing priors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from .._utils.lazy import Lazy
from .._utils.summaries import html_table
from ..engine.evidence import Score
from ..estimate.classes import Estimate
from .average import model_average

if TYPE_CHECKING:
    import pandas

# An alias is evaluated lazily, so signatures can be inspected without pandas.
type DataFrame = pandas.DataFrame

# Kass and Raftery (1995), by the least Bayes factor that earns each wording.
_WORDINGS = ((150, "very strong"), (20, "strong"), (3, "positive"), (0, "barely worth a mention"))
_NEGLIGIBLE = 1e-6  # of the best model's probability; such a model's estimate is not made


class Comparison:
    """How well each model accounts for one response. :func:`compare_priors` returns it.

    Attributes
    ----------
    names : list of str
        The models, in the order given.
    log_evidence : dict of float
        In nats. Only differences within one table mean anything.
    log_evidence_error : dict of float
        Monte Carlo standard errors; zero without a focal prior.
    probabilities : dict of float
        The posterior probability of each model, if all are equally likely beforehand.
    converged : dict of bool
        Whether the weights reached their maximum.
    best : str
        The name of the model with the most evidence.
    criterion : {"evidence", "likelihood"}
        What ``log_evidence`` holds.
    window : tuple of float
        The first and last time, in seconds.
    """

    def __init__(
        self,
        scores: Mapping[str, Score],
        estimates: Mapping[str, Lazy[Estimate]],
        criterion: str,
        window: tuple[float, float],
    ) -> None:
        self.names, self.criterion, self.window = list(scores), criterion, window
        self.log_evidence = {name: score.value for name, score in scores.items()}
        self.log_evidence_error = {name: score.error for name, score in scores.items()}
        self.converged = {name: score.converged for name, score in scores.items()}
        chances = softmax(list(self.log_evidence.values())).tolist()
        self.probabilities = dict(zip(self.names, chances, strict=True))
        self.best = max(self.names, key=self.log_evidence.__getitem__)
        self._estimates = estimates

    def log_bayes_factor(self, first: str, second: str) -> float:
        """Return the log evidence of the first model less that of the second, in nats.

        Parameters
        ----------
        first, second : str
            Names of models.

        Returns
        -------
        float
            Positive if the data favour the first.
        """
        return self.log_evidence[self._checked(first)] - self.log_evidence[self._checked(second)]

    def bayes_factor(self, first: str, second: str) -> float:
        """Return how many times more probable the data are under the first model.

        Parameters
        ----------
        first, second : str
            Names of models.

        Returns
        -------
        float
            Infinite beyond 709 nats, which is common; :meth:`log_bayes_factor` stays finite.
        """
        with np.errstate(over="ignore", under="ignore"):
            return float(np.exp(self.log_bayes_factor(first, second)))

    def strength(self, first: str, second: str) -> str:
        """Word the evidence for the better of two models, after Kass and Raftery (1995).

        Parameters
        ----------
        first, second : str
            Names of models, in either order.

        Returns
        -------
        str
            ``"barely worth a mention"`` below a Bayes factor of 3, then ``"positive"``, from 20
            ``"strong"`` and from 150 ``"very strong"``. ``"within sampling error"`` if the log
            Bayes factor is under twice its standard error.
        """
        error = np.linalg.norm([self.log_evidence_error[self._checked(n)] for n in (first, second)])
        if abs(self.log_bayes_factor(first, second)) < 2 * error:
            return "within sampling error"
        factor = max(self.bayes_factor(first, second), self.bayes_factor(second, first))
        return next(wording for least, wording in _WORDINGS if factor >= least)

    def estimate(self, name: str | None = None) -> Estimate:
        """Return one model's source estimate, which is made on first use.

        Parameters
        ----------
        name : str, optional
            By default the best model.

        Returns
        -------
        source estimate
            What :func:`apply_inverse` gives for those priors; its weights are in ``fit.weights``.
        """
        return self._estimates[self.best if name is None else self._checked(name)]().copy()

    def average(self) -> Estimate:
        """Average the models' posteriors by their probabilities.

        Returns
        -------
        source estimate
            Its variance and intervals include the spread between models. Its ``fit`` and its
            calibration are the best model's.
        """
        least = _NEGLIGIBLE * self.probabilities[self.best]
        kept = {name: chance for name, chance in self.probabilities.items() if chance > least}
        estimates = [self._estimates[name]() for name in kept]
        return model_average(estimates, np.array(list(kept.values())))

    def to_data_frame(self) -> DataFrame:
        """Return the table as a pandas DataFrame.

        Returns
        -------
        pandas.DataFrame
            One row a model, best first. The Bayes factors and their wording are against the best.
        """
        return _data_frame(self._records()).set_index("model")

    def _checked(self, name: str) -> str:
        if name not in self.log_evidence:
            raise KeyError(f"There is no model {name!r}; the models are {self.names}.")
        return name

    def _records(self) -> list[dict[str, Any]]:
        return [
            {
                "model": name,
                "log_evidence": self.log_evidence[name],
                "standard_error": self.log_evidence_error[name],
                "log_bayes_factor": self.log_bayes_factor(name, self.best),
                "probability": self.probabilities[name],
                "evidence_against": "" if name == self.best else self.strength(name, self.best),
                "converged": self.converged[name],
            }
            for name in sorted(self.names, key=lambda name: -self.log_evidence[name])
        ]

    def _cells(self) -> tuple[str, list[list[str]]]:
        rows = [["model", f"log {self.criterion}", "log BF", "probability", "evidence against"]]
        for record in self._records():
            error = f" ± {record['standard_error']:.1f}" if record["standard_error"] else ""
            rows.append(
                [
                    record["model"] + ("" if record["converged"] else " (not converged)"),
                    f"{record['log_evidence']:.1f}{error}",
                    f"{record['log_bayes_factor']:.1f}",
                    f"{record['probability']:.3f}",
                    record["evidence_against"] or "(best)",
                ]
            )
        return f"Comparison | {len(self.names)} models, {_span(self.window)}", rows

    def __repr__(self) -> str:
        """Lay the table out in text."""
        return _as_text(*self._cells())

    def _repr_html_(self) -> str:
        return _as_html(*self._cells())


class WindowComparison:
    """Comparisons of the same models in several windows. :func:`compare_windows` returns it.

    Attributes
    ----------
    tables : list of Comparison
        One a window.
    names : list of str
        The models.
    windows : ndarray, shape (n_windows, 2)
        The first and last time of each, in seconds.
    times : ndarray, shape (n_windows,)
        Their centres.
    log_evidence, probabilities : dict of ndarray, shape (n_windows,)
        By model. Compare models within a window; two windows hold different data.
    best : list of str
        The best model of each window.
    """

    def __init__(self, tables: Sequence[Comparison]) -> None:
        self.tables, self.names = list(tables), tables[0].names
        self.windows = np.array([table.window for table in tables])
        self.times = self.windows.mean(axis=1)
        self.log_evidence = _by_name([table.log_evidence for table in tables])
        self.probabilities = _by_name([table.probabilities for table in tables])
        self.best = [table.best for table in tables]

    def log_bayes_factor(self, first: str, second: str) -> np.ndarray:
        """Return the log evidence of the first model less that of the second, in nats.

        Parameters
        ----------
        first, second : str
            Names of models.

        Returns
        -------
        ndarray, shape (n_windows,)
            Positive where the data favour the first.
        """
        return np.array([table.log_bayes_factor(first, second) for table in self.tables])

    def weights(self, name: str) -> dict[str, np.ndarray]:
        """Return the time course of each weight of one model.

        Parameters
        ----------
        name : str
            The model.

        Returns
        -------
        dict of ndarray, shape (n_windows,)
            Named and scaled as in ``stc.fit.weights``.
        """
        return _by_name([table.estimate(name).fit.weights for table in self.tables])

    def to_data_frame(self) -> DataFrame:
        """Return all tables as one pandas DataFrame.

        Returns
        -------
        pandas.DataFrame
            One row a window and model, with the window in ``tmin`` and ``tmax``.
        """
        return _data_frame(
            [
                {"tmin": table.window[0], "tmax": table.window[1], **record}
                for table in self.tables
                for record in table._records()
            ]
        )

    def _cells(self) -> tuple[str, list[list[str]]]:
        rows = [["window", *self.names, "best"]]
        for table in self.tables:
            factors = [f"{table.log_bayes_factor(name, table.best):.1f}" for name in self.names]
            rows.append([_span(table.window), *factors, table.best])
        return "WindowComparison | log Bayes factors against each window's best", rows

    def __repr__(self) -> str:
        """Lay the table out in text."""
        return _as_text(*self._cells())

    def _repr_html_(self) -> str:
        return _as_html(*self._cells())


def _by_name(rows: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Turn rows into columns. A component that a window lacks has no weight there."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, 0.0) for row in rows]) for name in names}


def _span(window: tuple[float, float]) -> str:
    return f"{round(1e3 * window[0], 1) + 0:g} to {round(1e3 * window[1], 1) + 0:g} ms"


def _data_frame(records: list[dict[str, Any]]) -> DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_data_frame() needs pandas: pip install pandas") from error
    return pandas.DataFrame(records)


def _as_text(title: str, rows: list[list[str]]) -> str:
    """Align the first and last columns, which hold words, left, and the numbers right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"<{title}>"]
    for first, *numbers, last in rows:
        aligned = map(str.rjust, numbers, widths[1:], strict=False)
        lines.append("  ".join(["", first.ljust(widths[0]), *aligned, last]))
    return "\n".join(lines)


def _as_html(title: str, rows: list[list[str]]) -> str:
    return html_table(title, rows[1:], rows[0])
