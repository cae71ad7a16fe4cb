"""Run the demo or the tests on a machine that has nothing but Python.

    python run.py demo [options of mne-reml demo]
    python run.py test [options of pytest]

The first call makes a virtual environment in .venv, or in the folder that the variable
MNE_REML_VENV names, and installs what the command needs.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
OLDEST_PYTHON = (3, 11)
EXTRAS = {"demo": "", "test": "[test]"}


def prepare_environment(command):
    """Install what the command needs, and return the environment's folder of programs."""
    folder = Path(os.environ.get("MNE_REML_VENV") or ROOT / ".venv").expanduser().resolve()
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    # Look for pip, which comes last, so that an interrupted set-up is done again.
    if not any(programs.glob("pip*")):
        print(f"Making a virtual environment in {folder}", flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")

    # Install again only if the requirements have changed or the checkout has moved.
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = folder / f"mne-reml-{command}.installed"
    if not stamp.is_file() or stamp.read_text() != wanted:
        print("Installing mne_reml and what it needs", flush=True)
        install = [programs / "python", "-m", "pip", "install", "--quiet"]
        if subprocess.call([*install, "--editable", f".{EXTRAS[command]}"], cwd=ROOT):
            sys.exit("The installation failed: see pip's message above.")
        stamp.write_text(wanted)
    return programs


def main(arguments):
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    if not arguments or arguments[0] not in EXTRAS:
        sys.exit(__doc__)
    if sys.version_info < OLDEST_PYTHON:
        oldest = ".".join(map(str, OLDEST_PYTHON))
        sys.exit(f"mne_reml needs Python {oldest} or later; this is {sys.version.split()[0]}.")

    command, *options = arguments
    programs = prepare_environment(command)
    if command == "demo":
        return subprocess.call([programs / "mne-reml", "demo", *options])
    return subprocess.call([programs / "python", "-m", "pytest", *options], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
