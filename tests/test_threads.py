"""Calls from several threads leave MNE's log level as it was."""

import logging
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import mne
import pytest

import mne_reml


@pytest.mark.parametrize("levels", [("error", "critical"), ("error", None), (None, "error")])
def test_overlapping_calls(small, levels):
    entered, released, seen = [Event(), Event()], [Event(), Event()], {}

    def call(i):
        class Waiting(mne_reml.priors.Identity):
            def covariance(self, context):
                entered[i].set()
                assert released[i].wait(30)
                seen[i] = mne.utils.logger.level
                return super().covariance(context)

        mne_reml.make_inverse_model(small.info, small.fwd, Waiting(), verbose=levels[i])

    with ThreadPoolExecutor(2) as pool:
        calls = []
        for i in range(2):
            calls.append(pool.submit(call, i))
            assert entered[i].wait(30)
        for i in range(2):  # the first in is the first out
            released[i].set()
            calls[i].result()
    assert mne.utils.logger.level == logging.WARNING
    assert seen[1] == getattr(logging, (levels[1] or "warning").upper())
