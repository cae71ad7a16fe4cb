"""Run the Python examples in the README, so that they stay true."""

import re
import sys
from pathlib import Path

readme = Path(__file__).resolve().parents[1] / "README.md"
examples = re.findall(r"^```python\n(.*?)^```", readme.read_text("utf-8"), re.DOTALL | re.MULTILINE)
if not examples:
    sys.exit("The README has no Python example.")
exec(compile("".join(examples), "the README's example", "exec"), {"__name__": "__main__"})
print("The README's example ran.")
