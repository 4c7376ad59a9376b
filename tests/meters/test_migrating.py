"""What users of other meter classes expect."""

import pytest
import torch

from ignite_meters import Mean, Meters, Window
from tests.support.devices import remote


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_a_loss_with_one_element_prints_as_a_number_and_keeps_its_shape(shape):
    loss = torch.full(shape, 0.5)
    meters = Meters({"plain": Mean("loss"), "formatted": Window("loss", fmt="{median:.2f}")})
    meters.update({"loss": loss})
    assert str(meters["plain"]) == "0.5"
    assert meters.format(extras={"lr": loss}) == "lr: 0.5, plain: 0.5, formatted: 0.50"
    assert meters["plain"].compute().shape == shape


def test_history_is_a_copy_of_the_window_oldest_first():
    window = Window(size=3)
    assert window.history().tolist() == []
    for value in range(5):
        window.update((value, -value))
    window.history().zero_()
    assert window.history().tolist() == [[2, -2], [3, -3], [4, -4]]


def test_history_has_the_values_that_were_still_on_a_device():
    window = Window()
    window.update(remote(1.0))
    window.update(remote(2.0))
    assert window.history().tolist() == [1, 2]


def test_a_nested_collection_is_popped_whole():
    meters = Meters({"acc": Meters(default=Mean)}, default=Mean)
    meters.update({"loss": 1.0, "acc": {"top1": 0.5, "top5": 0.75}})
    assert meters.pop("acc").compute() == {"top1": 0.5, "top5": 0.75}
    assert meters.compute() == {"loss": 1}
