"""The rule that names the decisive step, on replays whose flips are drawn."""

import pytest
from support import benchmark


@pytest.mark.parametrize("replays", [12, 50, 200])
def test_the_decisive_step_is_found_among_late_steps_that_flip_anyway(tmp_path, replays):
    assert benchmark("blame").with_noise(tmp_path, replays, flip_rate=0.7, episodes=100).right >= 0.9


def test_noise_alone_rarely_blames_a_step(tmp_path):
    assert benchmark("blame").with_noise(tmp_path, 200, flip_rate=0.1, episodes=100).named <= 0.1


def test_an_only_step_can_be_decisive(tmp_path):
    assert benchmark("blame").with_noise(tmp_path, 12, flip_rate=1, episodes=3, steps=1).right == 1
