"""``mne-reml compare``."""

import argparse

import mne_reml

from .console import say
from .inputs import input_files, read_data, read_priors
from .outputs import check_outputs, write_table


def run_compare(args: argparse.Namespace) -> str:
    """Find which priors the data support, by their evidence."""
    check_outputs([args.output], args.overwrite, input_files(args))
    models = mne_reml.every_subset(read_priors(args.prior)) if args.prior else {}
    for name, *priors in args.model or []:
        if not priors:
            raise ValueError(f"--model takes a name and then its priors, got only {name!r}.")
        if name in models:
            raise ValueError(f"Two models are named {name!r}.")
        models[name] = read_priors(priors)
    data = read_data(args, [args.condition])

    say(f"Scoring {len(models)} models ...")
    table = mne_reml.compare_priors(data.first, data.fwd, models, **data.options)
    if args.output is None:
        return repr(table)
    records = table._records()
    write_table(records, list(records[0]), args.output, args.overwrite)
    return f"{table!r}\nWrote {args.output}"
