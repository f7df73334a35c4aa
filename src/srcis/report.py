"""An evaluation as one HTML page that needs no other file."""

import base64
import io

from jinja2 import Environment, PackageLoader

from srcis.data.images import Picture
from srcis.evaluation import Tally
from srcis.results import Evaluation

_THUMBNAIL = 200


def render(result: Evaluation, tally: Tally, memory: str) -> str:
    template = Environment(loader=PackageLoader("srcis"), autoescape=True).get_template("evaluation.html")
    return template.render(
        memory=memory,
        result=result,
        tally=tally,
        classes=sorted(result.per_class.items(), key=lambda pair: pair[1]),
        mistakes=[(mistake, isinstance(item, Picture) and _thumbnail(item)) for mistake, item in tally.worst],
    )


def _thumbnail(picture: Picture) -> str:
    image = picture.open(_THUMBNAIL)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
