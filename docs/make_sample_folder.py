"""Lay out the test recordings like MNE's sample dataset, to build the docs with no download.

    python docs/make_sample_folder.py SOURCE TARGET
    export MNE_DATASETS_SAMPLE_PATH=TARGET

SOURCE is the folder of recordings that the tests use (see contributing.md). They are of the sample
subject, but with a few trials only, and with a template cortex warped into that head.
"""

import argparse
import shutil
from pathlib import Path

import mne


def make_sample_folder(source, target):
    recordings, root = source / "sample", target / "MNE-sample-data"
    folder, subjects_dir = root / "MEG" / "sample", root / "subjects"
    folder.mkdir(parents=True)
    shutil.copytree(source / "subjects" / "warped", subjects_dir / "sample")

    shutil.copyfile(recordings / "sample_24s_raw.fif", folder / "sample_audvis_raw.fif")
    cov = mne.read_cov(recordings / "sample-cov.fif")
    cov.save(folder / "sample_audvis-cov.fif")
    evokeds = mne.read_evokeds(recordings / "sample-ave.fif.gz")
    for evoked in evokeds:
        # As in the real dataset, and as the covariance was.
        evoked.filter(None, 40).info["bads"] = list(cov["bads"])
    mne.write_evokeds(folder / "sample_audvis-ave.fif", evokeds)

    src = mne.setup_source_space("sample", "oct6", subjects_dir=subjects_dir, add_dist="patch")
    bem = mne.make_bem_solution(mne.read_bem_surfaces(recordings / "sample-3layer-bem.fif"))
    fwd = mne.make_forward_solution(evokeds[0].info, recordings / "sample-trans.fif", src, bem)
    mne.write_forward_solution(folder / "sample_audvis-meg-eeg-oct-6-fwd.fif", fwd)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path, help="the folder that holds sample/ and subjects/")
    parser.add_argument("target", type=Path, help="where MNE-sample-data is made")
    args = parser.parse_args()
    for needed in ("sample", "subjects/warped"):
        if not (args.source / needed).is_dir():
            parser.error(f"{args.source} has no folder {needed}")
    if (args.target / "MNE-sample-data").exists():
        parser.error(f"{args.target} already holds MNE-sample-data")
    mne.set_log_level("warning")
    make_sample_folder(args.source, args.target)
