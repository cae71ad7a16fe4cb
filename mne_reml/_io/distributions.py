"""Distributions as trees. The names here are the file format; the classes are free to change."""

import numpy as np

from .._utils.lazy import Lazy
from ..core.noise.temporal import TemporalCovariance
from ..core.posterior.background import Background
from ..core.posterior.combined import ModelAverage, View
from ..core.posterior.group import GroupMean
from ..core.posterior.joint import Distribution, Posterior, Timeline
from ..core.posterior.mixture import PatchMixture
from ..core.posterior.modal import ModalPosterior
from ..core.posterior.unseen import Moved, Unseen
from ..core.reml.components import SourceCovariance
from .kinds import Kind, Kinds
from .trees import Tree, attributes, entries, optional

_VIEW = ("times", "factor", "offset")
_TIMELINE = ("data", "patterns", "pattern_noise")
_TEMPORAL_COVARIANCE = ("lags", "offsets")
_BACKGROUND = ("output_axes", "cross", "share")
_SOURCE_COVARIANCE = ("matrix", "factored")
_MODAL = ("data", "courses", "variances", "spectrum", "diffuse", "n_focal", "leaks", "error_scale")
_MOVED = ("members", "factors", "loadings", "extents")
_PATCHES = ("members", "deviations", "fields", "loadings", "moments", "centres", "extents")


def pack_view(view: View) -> Tree:
    """Return the tree of a view and of the distribution behind it."""
    return attributes(view, _VIEW) | {"base": DISTRIBUTIONS.pack(view.base), "rows": view.rows}


def unpack_view(tree: Tree) -> View:
    """Undo :func:`pack_view`."""
    return View(DISTRIBUTIONS.unpack(tree["base"]), tree.get("rows"), **entries(tree, _VIEW))


def _pack_posterior(posterior: Posterior) -> Tree:
    covariance = attributes(posterior.timeline.covariance, _TEMPORAL_COVARIANCE)
    return {
        "n_outputs": posterior.n_outputs,
        "timeline": attributes(posterior.timeline, _TIMELINE) | {"covariance": covariance},
        "background": optional(_pack_background, posterior.background),
        "patches": optional(_pack_patches, posterior.patches),
        "unseen": _pack_unseen(posterior.unseen),
    }


def _unpack_posterior(tree: Tree) -> Posterior:
    covariance = TemporalCovariance(**entries(tree["timeline"]["covariance"], _TEMPORAL_COVARIANCE))
    return Posterior(
        tree["n_outputs"],
        Timeline(covariance=covariance, **entries(tree["timeline"], _TIMELINE)),
        optional(_unpack_background, tree.get("background")),
        optional(_unpack_patches, tree.get("patches")),
        optional(_unpack_unseen, tree.get("unseen")) or Unseen(),
    )


def _pack_modal(posterior: ModalPosterior) -> Tree:
    return attributes(posterior, _MODAL) | {
        "background": _pack_background(posterior.background),
        "patches": optional(_pack_patches, posterior.patches),
        "unseen": _pack_unseen(posterior.unseen),
    }


def _unpack_modal(tree: Tree) -> ModalPosterior:
    return ModalPosterior(
        background=_unpack_background(tree["background"]),
        patches=optional(_unpack_patches, tree.get("patches")),
        unseen=_unpack_unseen(tree["unseen"]),
        **entries(tree, _MODAL),
    )


def _pack_unseen(unseen: Unseen) -> Tree:
    moved = unseen.moved and attributes(unseen.moved(), _MOVED)
    return {"gain": unseen.gain, "shift": unseen.shift, "moved": moved}


def _unpack_unseen(tree: Tree) -> Unseen:
    moved = Lazy.known(Moved(**entries(tree["moved"], _MOVED))) if "moved" in tree else None
    return Unseen(tree["gain"], tree["shift"], moved)


def _pack_patches(patches: PatchMixture) -> Tree:
    return attributes(patches, _PATCHES)


def _unpack_patches(tree: Tree) -> PatchMixture:
    return PatchMixture(**entries(tree, _PATCHES))


def _pack_background(background: Background) -> Tree:
    return attributes(background, _BACKGROUND) | {
        "weights": np.array(background.weights),
        "covariances": [attributes(q, _SOURCE_COVARIANCE) for q in background.covariances],
    }


def _unpack_background(tree: Tree) -> Background:
    covariances = [SourceCovariance(**entries(q, _SOURCE_COVARIANCE)) for q in tree["covariances"]]
    return Background(tree["weights"].tolist(), covariances, **entries(tree, _BACKGROUND))


def _pack_average(average: ModelAverage) -> Tree:
    parts = [DISTRIBUTIONS.pack(part) for part in average.parts]
    return {"parts": parts, "probabilities": average.probabilities}


def _unpack_average(tree: Tree) -> ModelAverage:
    parts = [DISTRIBUTIONS.unpack(part) for part in tree["parts"]]
    return ModelAverage(parts, tree["probabilities"])


def _pack_group(group: GroupMean) -> Tree:
    subjects = [pack_view(view) for view in group.subjects]
    return {"subjects": subjects, "design": group.design, "gain": group.gain}


def _unpack_group(tree: Tree) -> GroupMean:
    subjects = [unpack_view(view) for view in tree["subjects"]]
    return GroupMean(subjects, tree.get("design", np.ones((len(subjects), 1))), tree.get("gain"))


DISTRIBUTIONS: Kinds[Distribution] = Kinds(
    "distribution",
    {
        "background and patches": Kind(Posterior, _pack_posterior, _unpack_posterior),
        "temporal modes": Kind(ModalPosterior, _pack_modal, _unpack_modal),
        "model average": Kind(ModelAverage, _pack_average, _unpack_average),
        "group mean": Kind(GroupMean, _pack_group, _unpack_group),
    },
)
