import pytest

from tests.support.repositories import Workbench


@pytest.fixture
def bench_for(tmp_path):
    made = []

    def make(*setup, **options):
        made.append(Workbench(tmp_path, *setup, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def bench(bench_for):
    return bench_for()
