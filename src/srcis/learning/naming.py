"""What class names say about the inputs, where they say anything."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from srcis.errors import ModelError
from srcis.memory.state import Names, View
from srcis.models.encoder import Encoder
from srcis.progress import log
from srcis.reasoning.fast import summaries

_MOST_BETTER_NAMES, _CLASSES_FOR_EACH = 2, 20
_BLOCK = 1024


def with_names(view: View, labels: Sequence[str], read: Callable[[Sequence[str]], Tensor]) -> Names | None:
    """`read` gets the labels that the view has not read yet. None if its model can't be had.

    A name is meaningful if hardly any other fits its class's examples better. Otherwise `apple` would take the
    apples of the class `sku_17`.
    """
    assert view.statistics
    try:
        weight = view.names.weight if view.names else read(labels)
        weight = pad(weight, (0, 0, 0, len(labels) - len(weight)))
        if unread := (~weight.any(1)).nonzero()[:, 0].tolist():
            weight[unread] = read([labels[index] for index in unread])
    except ModelError as error:
        log.warning(str(error))
        return None
    means = summaries(view.statistics.means, Encoder.rows, weight.shape[1], lifted=view.projection is not None).float()
    bias = -weight @ means.mean(0)
    usual = (means * weight).sum(1) + bias
    better = torch.zeros(0)
    for start in range(0, len(means), _BLOCK):
        fits = means[start : start + _BLOCK] @ weight.T + bias
        better = torch.cat([better, (fits > fits.diagonal(start)[:, None]).sum(1)])
    return Names(weight, bias, usual, better <= min(_MOST_BETTER_NAMES, len(labels) // _CLASSES_FOR_EACH))
