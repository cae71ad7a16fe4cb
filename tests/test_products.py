"""The compiled sparse product equals SciPy's."""

import numpy as np
import pytest
from scipy import sparse

from mne_reml.core.products import sparse_product


@pytest.mark.parametrize("density", [0.0, 0.03, 0.3, 1.0])
def test_equals_scipy(density):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((40, 23)) * (rng.random((40, 23)) < density)
    dense[[0, 7, -1]] = 0
    for matrix in (sparse.csr_array(dense), sparse.csr_array(dense).T):
        values = rng.standard_normal((11, matrix.shape[1])).T
        np.testing.assert_allclose(sparse_product(matrix, values), matrix @ values, atol=1e-12)


def test_refuses_shapes_that_do_not_match():
    with pytest.raises(ValueError, match="Cannot multiply"):
        sparse_product(sparse.eye_array(3), np.ones((2, 2)))
