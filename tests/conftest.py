import os
from pathlib import Path

# As in a worker. Set before any numerical library is imported.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

pytest.register_assert_rewrite("support.record_checks")

from ocupipe.clinic import Clinic as OpenClinic  # noqa: E402
from ocupipe.config import Config  # noqa: E402
from ocupipe.plugin.pipelines import PipelineCatalogue  # noqa: E402
from ocupipe.records import Records  # noqa: E402
from support.clinic import Clinic  # noqa: E402
from support.screening import Screening  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shipped():
    return PipelineCatalogue(Config())


@pytest.fixture
def clinic(tmp_path):
    made = Clinic(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def first_screening(tmp_path_factory):
    return Screening.hold(tmp_path_factory.mktemp("screening"))


@pytest.fixture
def screening(first_screening, tmp_path):
    """A clinic whose daemon has recorded `support.screening.FILES`. Each test has its own copy."""
    made = first_screening.copy_to(tmp_path)
    yield made
    made.close()


@pytest.fixture
def records(screening):
    with Records.open(screening.root / "config.yaml") as opened:
        yield opened


@pytest.fixture
def opened(screening):
    """The screening clinic, for its use cases."""
    with OpenClinic.open(screening.root / "config.yaml") as made:
        yield made


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("OCUPIPE_DATA"):
        pytest.skip("OCUPIPE_DATA does not name a folder of labelled sets")
    return Path(os.environ["OCUPIPE_DATA"])
