"""Read a forward model's gain, orientations and anatomy."""

from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np
from mne.io.constants import FIFF
from scipy import sparse

from .._utils.limits import check_limit
from .._utils.logs import log_level
from ..core.focal import geometry
from ..core.reml.leadfield import LeadField, independent_covariance, latent_axes
from .cleaning import CleaningOperator
from .sensors import Rank, Sensors
from .space import Space
from .units import check_positions, typical_gains

type Loose = float | str | dict[str, float]
_KINDS = {"surf": "surface", "vol": "volume", "discrete": "discrete"}
_GRID_NEIGHBOURS = 18  # faces and edges of a cube


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The geometry under the locations, in the head frame and metres.

    Attributes
    ----------
    points, normals : ndarray, shape (n_points, 3)
        Every vertex of the full cortical meshes, then the locations of other source spaces.
    triangles : ndarray of int, shape (n_triangles, 3)
        Of those meshes.
    used : ndarray of int, shape (n_locations,)
        The points that are locations.
    n_cortical : int
        The number of points on meshes.
    is_free : bool
        Whether the forward knows the fields of all three directions.
    """

    points: np.ndarray
    normals: np.ndarray
    triangles: np.ndarray
    used: np.ndarray
    n_cortical: int
    is_free: bool

    @cached_property
    def mesh(self) -> sparse.csr_array:
        """The edges between points: along the cortex, or between neighbours in a volume."""
        cortex = geometry.mesh_graph(self.points[: self.n_cortical], self.triangles)
        return sparse.block_diag([cortex, self._grid], format="csr")

    @cached_property
    def graph(self) -> sparse.csr_array:
        """The edges between locations, with their lengths."""
        return geometry.decimated_graph(self.mesh, self.points, self.used)

    @cached_property
    def _grid(self) -> sparse.csr_array:
        if self.n_cortical == len(self.points):
            return sparse.csr_array((0, 0))
        return geometry.neighbour_graph(self.points[self.n_cortical :], _GRID_NEIGHBOURS)


def read_space(fwd: mne.Forward) -> Space:
    """Describe the locations of a forward model."""
    src = fwd["src"]
    check_limit("source locations", fwd["nsource"])
    positions, normals = (np.vstack([s[key][s["vertno"]] for s in src]) for key in ("rr", "nn"))
    if fwd["coord_frame"] == FIFF.FIFFV_COORD_HEAD:
        to_mri = mne.transforms.invert_transform(fwd["mri_head_t"])
        positions = mne.transforms.apply_trans(to_mri, positions)
    n_surfaces = sum(s["type"] == "surf" for s in src)
    if n_surfaces not in (0, 2):
        raise ValueError("A surface source space needs both hemispheres; one may be empty.")
    vertices = [np.array(s["vertno"], int) for s in src]
    return Space(vertices, n_surfaces, src[0].get("subject_his_id"), positions, normals)


def read_forward(
    fwd: mne.Forward,
    info: mne.Info,
    noise_cov: mne.Covariance | None,
    *,
    loose: Loose,
    depth: float | None,
    pick_ori: str,
    rank: Rank,
    cleaning: CleaningOperator | None = None,
) -> tuple[Sensors, LeadField, Anatomy]:
    """Whiten the channels of ``info`` and the gain, in the modes of the identity prior."""
    check_positions(fwd, info.ch_names)
    gain, normals, is_free = _cartesian_gain(fwd, info.ch_names)
    gains = typical_gains(gain, info)
    looseness = _looseness(fwd, loose)
    vector = _is_vector(pick_ori, fwd["src"], looseness)
    depths = _depth_prior(fwd, gain, info, depth)
    axes = latent_axes(normals, looseness, depths)
    if cleaning is not None:
        gain = _cartesian_gain(fwd, cleaning.inputs)[0] @ cleaning.matrix.T
    gram = independent_covariance(gain, axes, np.ones(len(gain)))
    sensors = replace(Sensors.build(info, noise_cov, rank, gram, cleaning is not None), gains=gains)
    if cleaning is not None:
        sensors = sensors.rotated(cleaning.kept_modes(sensors.whitener))
    sensors, spectrum = _in_lead_modes(sensors, sensors.whitener @ gram @ sensors.whitener.T)
    whitened = (gain.reshape(-1, len(gram)) @ sensors.whitener.T).reshape(len(gain), 3, -1)
    anatomy = _anatomy(fwd["src"], normals, is_free)
    positions = anatomy.points[anatomy.used]
    lead = LeadField(whitened, spectrum, positions, normals, looseness, depths, vector)
    return sensors, lead, anatomy


def without_directions(
    sensors: Sensors, lead: LeadField, directions: np.ndarray
) -> tuple[Sensors, LeadField]:
    """Return the sensors and the lead field, blind to some directions (n_channels, k)."""
    fewer, modes = sensors.without(directions)
    if not modes.size:
        raise ValueError("Too few channels are left: all the others are flat.")
    fewer, spectrum = _in_lead_modes(fewer, modes.T * lead.spectrum @ modes)
    gain = lead.gain.reshape(-1, len(modes)) @ (fewer.whitener @ sensors.colorer).T
    return fewer, replace(lead, gain=gain.reshape(len(lead.gain), 3, -1), spectrum=spectrum)


def _in_lead_modes(sensors: Sensors, gram: np.ndarray) -> tuple[Sensors, np.ndarray]:
    """Turn the sensors so that a whitened Gram matrix is diagonal, and return that diagonal."""
    spectrum, modes = np.linalg.eigh(gram)
    spectrum, modes = np.maximum(spectrum[::-1], 0), modes[:, ::-1]
    # A fixed sign keeps simulated noise the same for equivalent inputs.
    reference = np.cos(np.arange(len(sensors.scales)) ** 2.0) / sensors.scales
    return sensors.rotated(modes * np.copysign(1, reference @ sensors.colorer @ modes)), spectrum


def _cartesian_gain(fwd: mne.Forward, names: list[str]) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the gain (n_locations, 3, n_channels), the normals, and if all of it is known."""
    index = {name: i for i, name in enumerate(fwd["sol"]["row_names"])}
    rows = [index[name] for name in names]

    def columns(source: mne.Forward) -> np.ndarray:
        gain = np.ascontiguousarray(source["sol"]["data"][rows].T, float)
        if not np.isfinite(gain).all():
            raise ValueError("The forward's gain has NaN or infinite values.")
        return gain.reshape(source["nsource"], -1, len(rows))

    gain, directions = columns(fwd), np.asarray(fwd["source_nn"], float)
    if gain.shape[1] == 3 and fwd["surf_ori"]:
        frames = directions.reshape(-1, 3, 3)
        return frames.swapaxes(1, 2) @ gain, frames[:, 2], True
    if gain.shape[1] == 3:
        return gain, np.vstack([_patch_normals(s) for s in fwd["src"]]), True
    if not mne.forward.is_fixed_orient(fwd, orig=True):
        # Depth weights and simulations need all directions. MNE remembers them, but
        # forgets any edit that was made to the fixed gain.
        with log_level("error"):
            free = columns(mne.convert_forward_solution(fwd, surf_ori=False))
        rebuilt = directions[:, None] @ free
        if (np.abs(rebuilt - gain).max(axis=0) <= 1e-4 * np.abs(gain).max(axis=0)).all():
            return free, directions, True
    return directions[:, :, None] * gain, directions, False


def _patch_normals(part: dict) -> np.ndarray:
    """Average the normals over each source's patch, as MNE's ``use_cps`` does."""
    if part.get("patch_inds") is None or not part["nuse"]:
        return geometry.unit(np.asarray(part["nn"][part["vertno"]], float))
    patches = [part["pinfo"][i] for i in part["patch_inds"][: part["nuse"]]]
    starts = np.cumsum([0, *map(len, patches[:-1])])
    normals = part["nn"][np.concatenate(patches)].astype(float)
    return geometry.unit(np.add.reduceat(normals, starts))


def _looseness(fwd: mne.Forward, loose: Loose) -> np.ndarray:
    fixed, values = mne.forward.is_fixed_orient(fwd), []
    if isinstance(loose, dict) and not set(loose) <= set(_KINDS.values()):
        raise ValueError(f"The keys of loose are {list(_KINDS.values())}, got {list(loose)}.")
    for part in fwd["src"]:
        kind = _KINDS[part["type"]]
        value = loose.get(kind, "auto") if isinstance(loose, dict) else loose
        if value == "auto":
            value = 0.0 if fixed else 0.2 if kind == "surface" else 1.0
        if not isinstance(value, int | float | np.number) or not 0 <= value <= 1:
            raise ValueError(f'loose must be "auto", a number in [0, 1] or a dict, got {loose!r}.')
        if fixed and value:
            raise ValueError("This forward has fixed orientations: pass loose=0, or a free one.")
        if kind == "discrete" and (fixed or value != 1) and _is_grid(part):
            raise ValueError(
                "This source space is a volume grid, and its normals are placeholders: loose must "
                'be 1. Pass "auto" and a free forward, or for a mixed source space a dict such as '
                "dict(surface=0.2, discrete=1). Oriented dipoles need pos=dict(rr=..., nn=...)."
            )
        if kind == "volume" and fixed:
            raise ValueError("Sources in a volume have no normal: pass a free forward.")
        if kind == "volume" and value != 1:
            raise ValueError(
                'Sources in a volume have no normal, so their loose must be 1. Pass "auto", or '
                "for a mixed source space a dict such as dict(surface=0.2, volume=1)."
            )
        values.append(np.full(part["nuse"], float(value)))
    return np.concatenate(values)


def _is_grid(part: dict) -> bool:
    """Tell whether MNE laid out a "discrete" space as a grid, as it does without an MRI.

    The grid fills a box, so some of its points go unused, and all have the same normal.
    """
    normals = part["nn"][part["vertno"]]
    if part["type"] != "discrete" or part["nuse"] == part["np"] or np.ptp(normals, axis=0).any():
        return False
    steps = np.diff(part["rr"][:3], axis=0)
    return len(steps) == 2 and np.allclose(steps[0], steps[1], rtol=0, atol=1e-6)


def _is_vector(pick_ori: str, src: mne.SourceSpaces, looseness: np.ndarray) -> bool:
    kind = "volume" if src.kind == "discrete" and any(map(_is_grid, src)) else src.kind
    if pick_ori not in ("auto", "normal", "vector"):
        raise ValueError(
            f'pick_ori must be "auto", "normal" or "vector", got {pick_ori!r}. For magnitudes, '
            'call .magnitude() on an estimate with pick_ori="vector".'
        )
    if pick_ori == "normal" and kind in ("volume", "mixed"):
        raise ValueError(f'A {kind} source space has no normals: use pick_ori="vector".')
    if pick_ori != "auto":
        return pick_ori == "vector"
    return kind == "mixed" or (kind != "surface" and bool(looseness.any()))


def _depth_prior(
    fwd: mne.Forward, gain: np.ndarray, info: mne.Info, depth: float | None
) -> np.ndarray:
    depths = np.ones(len(gain))
    if depth is not None and not (isinstance(depth, int | float | np.number) and 0 <= depth <= 1):
        raise ValueError(f"depth must be None or an exponent in [0, 1], got {depth!r}.")
    if not gain.any():
        raise ValueError("The forward's gain is zero for these channels.")
    if not depth:
        return depths
    # MNE weighs depth by the best sensor type alone, and cannot weigh an unseen source.
    kinds = np.array(info.get_channel_types())
    best = gain[:, :, kinds == next(kind for kind in ("grad", "mag", "eeg") if kind in kinds)]
    seen = best.any(axis=(1, 2))
    # Three rows a source with the same Gram matrix give the same weights, much sooner.
    values = np.linalg.eigvalsh((best @ best.swapaxes(1, 2))[seen])
    diagonal = np.sqrt(np.maximum(values, 0))[:, :, None] * np.eye(3)
    compact = mne.Forward(fwd, sol={"data": diagonal.reshape(-1, 3).T.copy()})
    compact["source_ori"] = FIFF.FIFFV_MNE_FREE_ORI
    three = mne.create_info(3, 1.0, "eeg")
    with log_level("error"):
        depths[seen] = mne.forward.compute_depth_prior(
            compact, three, exp=depth, limit=10.0, limit_depth_chs=True
        )[::3]
    return depths


def _anatomy(src: mne.SourceSpaces, normals: np.ndarray, is_free: bool) -> Anatomy:
    points, directions, used, triangles = [], [], [], [np.zeros((0, 3), int)]
    start = n_cortical = n_locations = 0
    for part in src:
        if part["type"] == "surf":
            points.append(part["rr"])
            directions.append(part["nn"])
            used.append(start + part["vertno"])
            if part["tris"] is not None:
                triangles.append(start + part["tris"])
            n_cortical += len(part["rr"])
        else:
            points.append(part["rr"][part["vertno"]])
            directions.append(normals[n_locations : n_locations + part["nuse"]])
            used.append(start + np.arange(part["nuse"]))
        start += len(points[-1])
        n_locations += part["nuse"]
    return Anatomy(
        np.vstack(points).astype(float),
        np.vstack(directions).astype(float),
        np.vstack(triangles),
        np.concatenate(used),
        n_cortical,
        is_free,
    )
