import nnopt
from nnopt import course


def test_each_size_gets_a_time_and_the_optimizer_is_left_alone(any_device):
    optimizer = nnopt.Momentum()
    seconds = course.time_steps(optimizer, [1, 1000], any_device)
    assert seconds.shape == (2,) and (seconds > 0).all()
    assert optimizer.steps == 0
