"""A data set cut into tasks."""

from dataclasses import dataclass

import numpy as np

from srcis.bench.datasets import Dataset, first_of_each_class
from srcis.data.samples import Sample
from srcis.errors import SettingsError


@dataclass(frozen=True)
class Stream:
    """For each task: its classes, training images and test images."""

    classes: list[list[str]]
    train: list[list[Sample]]
    test: list[list[Sample]]

    @classmethod
    def cut(cls, dataset: Dataset, tasks: int, shots: int | None, classes: int | None, seed: int) -> Stream:
        """The seed orders the classes. `shots` keeps the first images of each, and `classes` the first classes."""
        names = dataset.classes
        order = np.random.RandomState(seed).permutation(len(names))[:classes]
        if not 1 <= tasks <= len(order):
            raise SettingsError(
                f"{len(order)} classes can't make {tasks} tasks. Choose --tasks from 1 to {len(order)}."
            )
        groups = [[names[index] for index in part] for part in np.array_split(order, tasks)]
        train = first_of_each_class(dataset.train, shots) if shots else dataset.train

        def dealt(samples: list[Sample]) -> list[list[Sample]]:
            return [[sample for sample in samples if sample.label in group] for group in map(set, groups)]

        return cls(groups, dealt(train), dealt(dataset.test))


def seen(tasks: list[list[Sample]], upto: int) -> list[Sample]:
    """The samples of tasks 0 to `upto`."""
    return [sample for task in tasks[: upto + 1] for sample in task]
