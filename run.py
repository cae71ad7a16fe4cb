"""Run the demo or the tests on a machine that has nothing but Python.

    python run.py demo [options of mne-reml demo]
    python run.py test [options of pytest]
    python run.py setup    (only install, with the tools for the docs and the checks)

The first call makes a virtual environment in .venv, or in the folder that the variable
MNE_REML_VENV names, and installs what the command needs. The environment has the Python that
.python-version names, whichever one starts this script; one of another version is made again.
"""

# Any Python 3 may start this file, so it keeps to older syntax than the package.
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
EXTRAS = {"demo": "", "test": "[test]", "setup": "[test,doc,dev]"}


def is_wanted_python(*command):
    """Tell whether a command starts the wanted version. A name on the PATH may be a dead shim."""
    question = "import sys; print('%d.%d' % sys.version_info[:2])"
    try:
        # Version managers read .python-version in the working directory.
        answer = subprocess.run([*command, "-c", question], cwd=ROOT, capture_output=True)
    except OSError:
        return False
    return answer.stdout.strip() == PYTHON_VERSION.encode()


def find_python():
    """Return the command that starts the wanted version, or exit with what to install."""
    names = (f"python{PYTHON_VERSION}", "python3", "python")
    on_path = [shutil.which(name, path=folder) for name in names for folder in os.get_exec_path()]
    candidates = [[sys.executable], *([path] for path in on_path if path)]
    if os.name == "nt":
        candidates.append(["py", f"-{PYTHON_VERSION}"])
    for command in candidates:
        if is_wanted_python(*command):
            return command
    sys.exit(
        f"Install Python {PYTHON_VERSION}, so that python{PYTHON_VERSION} is on the PATH, "
        "and run this again."
    )


def make_environment(folder, programs):
    """Make the virtual environment, in place of any that is stale or half made."""
    if any(folder.glob("*")) and not (folder / "pyvenv.cfg").is_file():
        sys.exit(f"{folder} is not a virtual environment: name another folder in MNE_REML_VENV.")
    python = find_python()
    print(f"Making a virtual environment with Python {PYTHON_VERSION} in {folder}", flush=True)
    if not is_wanted_python(programs / "python"):
        # venv would keep the old interpreter's links, and its --clear deletes the user's files too.
        for part in (programs, folder / "lib"):
            shutil.rmtree(part, ignore_errors=True)
    for stamp in folder.glob("mne-reml-*.installed"):
        stamp.unlink()
    if subprocess.call([*python, "-m", "venv", folder], cwd=ROOT):
        sys.exit("The virtual environment could not be made: see the message above.")


def prepare_environment(command):
    """Install what the command needs, and return the environment's folder of programs."""
    folder = Path(os.environ.get("MNE_REML_VENV") or ROOT / ".venv").expanduser().resolve()
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    # Look for pip, which comes last, so that an interrupted set-up is done again.
    if not (any(programs.glob("pip*")) and is_wanted_python(programs / "python")):
        make_environment(folder, programs)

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

    command, *options = arguments
    programs = prepare_environment(command)
    if command == "demo":
        return subprocess.call([programs / "mne-reml", "demo", *options])
    if command == "test":
        # The matrices are small, so cores are better spent on files of tests than on threads.
        spread = ["-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]
        call = [programs / "python", "-m", "pytest", *spread, *options]
        return subprocess.call(call, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "1"})
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
