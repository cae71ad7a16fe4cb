"""Sphinx settings. The build reads no network: it runs the tutorials on what is installed."""

import inspect
import os
import warnings
import weakref
from pathlib import Path

import matplotlib.pyplot as plt
import mne
from sphinx.util.logging import getLogger
from sphinx_gallery.scrapers import figure_rst

import mne_reml


def find_sample_data():
    try:
        root = mne.datasets.sample.data_path(download=False, update_path=False, verbose="error")
    except FileNotFoundError:  # MNE's settings name a folder that is gone
        return False
    names = "sample_audvis-ave.fif", "sample_audvis_raw.fif"
    return all((root / "MEG" / "sample" / name).is_file() for name in names)


def find_files(variable, pattern):
    folder = os.environ.get(variable)
    return bool(folder) and any(Path(folder).glob(pattern))


HAS_DATA = dict.fromkeys(("02_sample_data", "09_trials_to_a_sentence"), find_sample_data())
HAS_DATA["10_group_without_mri"] = find_files("MNE_REML_GROUP_DATA", "sub-*-epo.fif")
HAS_DATA["11_rhythms"] = find_files("MNE_REML_RHYTHM_DATA", "S001_*_raw.fif")
NOT_RUN = (
    "This tutorial is shown without its output, because its recordings were not on the machine "
    "that built these pages."
)
skipped = [name for name, found in HAS_DATA.items() if not found]

project = "mne_reml"
author = "The mne_reml developers"
copyright = f"2027, {author}"
release = version = mne_reml.__version__

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]

myst_enable_extensions = ["amsmath", "colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3

autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_title = f"mne_reml {release}"
html_show_sourcelink = False
html_context = {"default_mode": "light"}  # the figures are on white
html_theme_options = {
    "navbar_end": [],
    "secondary_sidebar_items": {"*": ["page-toc"], "generated/*": ["page-toc"], "tutorials/*": []},
}
html_static_path = ["_static"]
html_css_files = ["site.css"]
toc_object_entries_show_parents = "hide"
html_sidebars = {"index": []}

_scraped = weakref.WeakSet()


def brain_scraper(block, block_vars, gallery_conf):
    """Save and close each viewer that a tutorial holds in a variable."""
    paths = []
    for brain in list(block_vars["example_globals"].values()):
        if isinstance(brain, mne.viz.Brain) and brain not in _scraped:
            _scraped.add(brain)
            paths.append(next(block_vars["image_path_iterator"]))
            plt.imsave(paths[-1], brain.screenshot())
            brain.close()
    return figure_rst(paths, gallery_conf["src_dir"])


sphinx_gallery_conf = {
    "examples_dirs": "../tutorials",
    "gallery_dirs": "tutorials",
    "filename_pattern": "".join(f"(?<!{name})" for name in skipped) + r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "image_scrapers": ("matplotlib", brain_scraper),
    "capture_repr": (),
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}
# The scrapers above are functions, which Sphinx cannot store between builds.
suppress_warnings = ["config.cache"]
warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")


def mark_unexecuted(app, docname, source):
    # The gallery may have kept the pictures of an earlier build that had the data.
    if docname.removeprefix("tutorials/") in HAS_DATA and ".. image-sg::" not in source[0]:
        getLogger(__name__).info(f"\n{docname}: {NOT_RUN}")
        marker = ".. GENERATED FROM PYTHON SOURCE LINES"
        source[0] = source[0].replace(marker, f".. note:: {NOT_RUN}\n\n{marker}", 1)


def skip_inherited(app, what, name, member, skip, options):
    """Leave MNE's own methods to MNE's manual."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or not module.startswith("mne_reml")


def check_reference(app):
    """Warn of a public name that api.md does not list."""
    listed = set((app.srcdir / "api.md").read_text("utf-8").split())
    for name in mne_reml.__all__:
        member = getattr(mne_reml, name)
        for missing in set(member.__all__ if inspect.ismodule(member) else [name]) - listed:
            getLogger(__name__).warning(f"{missing} is missing from api.md")


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited)
    app.connect("builder-inited", check_reference)
    app.connect("source-read", mark_unexecuted)
