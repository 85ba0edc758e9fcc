"""A few random programs against eager. `differential.py FIRST_SEED COUNT` runs more."""

import pytest
from differential import judge
from random_programs import generate


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_gives_eagers_results(device, seed):
    verdict, report = judge(seed, device)
    assert not report, report
    if verdict == "skipped":
        pytest.skip("eager refuses this program's backward")


def test_a_seed_decides_its_program():
    assert generate(3) == generate(3) != generate(4)


def test_a_wrong_backend_is_found_out():
    def off_by_one(module, _):
        return lambda *inputs: [y + 1 for y in module(*inputs)]

    assert judge(0, "cpu", off_by_one)[0] == "wrong"
