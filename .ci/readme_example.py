"""Run the README's example, so that it stays true. Given a file name, save its figure there."""

import re
import sys
from pathlib import Path

import mne

readme = Path(__file__).resolve().parents[1] / "README.md"
examples = re.findall(r"^```python\n(.*?)^```", readme.read_text("utf-8"), re.DOTALL | re.MULTILINE)
if not examples:
    sys.exit("The README has no Python example.")
root = mne.datasets.sample.data_path(download=False, update_path=False)
if not (root / "MEG" / "sample" / "sample_audvis_raw.fif").is_file():
    print("The README's example is skipped: MNE's sample dataset is not on this machine.")
    sys.exit()
names = {"__name__": "__main__"}
exec(compile("".join(examples), "the README's example", "exec"), names)
if sys.argv[1:]:
    names["figure"].savefig(sys.argv[1], dpi=100)
print("The README's example ran.")
