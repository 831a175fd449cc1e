from tests.e2e.server import BACKEND
from tests.e2e.soak import soak


def test_a_short_soak_loses_nothing(tmp_path):
    outcomes, _ = soak(tmp_path, requests=5000, backend=BACKEND, processes=1)
    assert outcomes.keys() == {"right", "refused", "cancelled"}
