from . import datasets as datasets
from . import metrics as metrics
from . import priors as priors
from . import simulation as simulation
from .calibration.record import Calibration as Calibration
from .calibration.record import Coverage as Coverage
from .calibration.record import read_calibration as read_calibration
from .core.components import LowRank as LowRank
from .core.random_effects import compare_group as compare_group
from .core.reml import ReMLFit as ReMLFit
from .core.reml import fit_reml as fit_reml
from .estimate.classes import MixedVectorSourceEstimate as MixedVectorSourceEstimate
from .estimate.classes import SourceEstimate as SourceEstimate
from .estimate.classes import VectorSourceEstimate as VectorSourceEstimate
from .estimate.classes import VolSourceEstimate as VolSourceEstimate
from .estimate.classes import VolVectorSourceEstimate as VolVectorSourceEstimate
from .estimate.fit import Fit as Fit
from .estimate.group import group_mean as group_mean
from .estimate.labels import LabelTimeCourses as LabelTimeCourses
from .estimate.reading import read_source_estimate as read_source_estimate
from .estimate.regions import Region as Region
from .inverse import apply_inverse as apply_inverse
from .inverse import make_inverse_model as make_inverse_model
from .model import InverseModel as InverseModel
from .simulation.fields import ForwardError as ForwardError

__version__: str
