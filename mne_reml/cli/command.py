"""Run a command, and turn its outcome into an exit status."""

import sys
from collections.abc import Sequence

from .arguments import make_parser
from .console import IncompleteError, complain, one_line, progress_to_stderr


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    Parameters
    ----------
    argv : list of str, optional
        The arguments. By default, those of the process.

    Returns
    -------
    int
        The exit status: 0, or 1 after an error, or 3 if a group lacks some subjects, or 130 after
        an interrupt. Wrong arguments raise ``SystemExit(2)``.
    """
    args = make_parser().parse_args(argv)
    from .._utils.compiled import ensure_numba_cache  # only now, to keep --help quick

    ensure_numba_cache()
    try:
        with progress_to_stderr(args.quiet):
            result, status = args.run(args), 0
    except IncompleteError as partly:
        result, status = str(partly), 3
    except KeyboardInterrupt:
        print("mne-reml: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if args.traceback:
            raise
        complain(one_line(error))
        return 1
    # A pipe on Windows may lack characters that a name or a unit has.
    encoding = sys.stdout.encoding or "utf-8"
    print(result.encode(encoding, "replace").decode(encoding))
    return status
