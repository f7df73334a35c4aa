"""The routes: parse, call, answer."""

import io
from importlib.metadata import version
from importlib.resources import files
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from srcis.classifier import Classifier
from srcis.data.images import Picture
from srcis.data.texts import Text
from srcis.errors import DataError, NothingToUndoError, SettingsError, SrcisError
from srcis.formats import as_data, write_csv
from srcis.results import Prediction
from srcis.server import bodies
from srcis.server.batching import Batcher
from srcis.server.guard import Access, Guard

_PAGE = {
    "/": ("index.html", "text/html"),
    "/app.js": ("app.js", "text/javascript"),
    "/style.css": ("style.css", "text/css"),
}


class Alternative(BaseModel):
    label: str
    confidence: float


class Answer(BaseModel):
    input: str
    label: str
    confidence: float
    route: Literal["fast", "slow"]
    unknown: bool
    alternatives: list[Alternative]
    fast_label: str
    hard: bool
    familiarity: float | None


class Answers(BaseModel):
    predictions: list[Answer]


class Classes(BaseModel):
    memory: str
    inputs: Literal["images", "texts"] | None
    """None until the first lesson."""
    classes: dict[str, int]


def application(classifier: Classifier, access: Access = Access()) -> FastAPI:  # noqa: B008
    """An ASGI application. The encoders are loaded before it is returned."""
    # FastAPI's own pages of documentation load scripts from other sites.
    app = FastAPI(title="srcis", version=version("srcis"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, access=access)
    batcher, settled = Batcher(classifier), dict[str, str]()

    def inputs() -> str | None:
        """It never changes, once the memory has begun."""
        if not settled and classifier.classes:
            settled["inputs"] = classifier.settings.inputs
        return settled.get("inputs")

    async def body_of(request: Request) -> bodies.Body:
        body = await bodies.read(request)
        if inputs() not in (None, body.inputs):
            how = 'Send JSON such as {"texts": ["…"]}.' if inputs() == "texts" else "Upload them as `files`."
            raise DataError(f"This memory is for {inputs()}. {how}")
        return body

    @app.exception_handler(SrcisError)
    async def refused(_: Request, error: SrcisError) -> Response:
        other = 409 if isinstance(error, NothingToUndoError) else 503
        return JSONResponse({"detail": str(error)}, 422 if isinstance(error, DataError | SettingsError) else other)

    @app.exception_handler(ClientDisconnect)
    async def left(*_: object) -> Response:
        return Response(status_code=400)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/classes")
    def classes() -> Classes:
        """Each label, with its number of examples."""
        return Classes.model_validate(
            {"memory": classifier.path.name, "inputs": inputs(), "classes": classifier.classes}
        )

    @app.post("/predict", openapi_extra=bodies.DESCRIPTION, response_model=Answers)
    async def predict(request: Request, fast: bool = False, format: Literal["json", "csv"] = "json") -> Response:
        """One answer for each input, in order. With `fast`, hard cases get no second look."""
        body = await body_of(request)
        if inputs() is None:
            raise DataError("This memory has no classes yet. Teach it some first.")
        outcomes = await batcher.outcomes(body.items, fast)
        if faults := [str(outcome) for outcome in outcomes if not isinstance(outcome, Prediction)]:
            raise DataError(" ".join(faults))
        if format == "csv":
            write_csv(outcomes, table := io.StringIO())
            return Response(table.getvalue(), media_type="text/csv")
        return JSONResponse({"predictions": list(map(as_data, outcomes))})

    @app.post("/learn", openapi_extra=bodies.DESCRIPTION)
    async def learn(request: Request) -> dict[str, Any]:
        """Adds classes or examples. Predictions go on meanwhile, from the memory as it was."""
        pairs = (await body_of(request)).pairs()
        return dict(as_data(await run_in_threadpool(lambda: classifier.as_stored().learn(pairs))))

    @app.post("/correct", openapi_extra=bodies.DESCRIPTION)
    async def correct(request: Request) -> dict[str, Any]:
        """Like `/learn`, and an input that was learned under another label moves to this one."""
        pairs = (await body_of(request)).pairs()
        return dict(as_data(await run_in_threadpool(classifier.relabel, pairs, learn_new=True)))

    @app.post("/undo")
    def undo(serial: int | None = None) -> dict[str, str]:
        """Takes back the last change. With the `serial` from a change's answer, only if that is still the last."""
        return {"undone": str(classifier.undo(serial))}

    for path, (name, kind) in _PAGE.items():
        content = (files(__package__) / "page" / name).read_bytes()
        app.add_route(path, lambda _, content=content, kind=kind: Response(content, media_type=kind))  # type: ignore[misc]

    classifier.models.expect(None)
    if inputs():
        classifier.predict([Text("hello") if inputs() == "texts" else Picture([[0]], "")], fast=True)
    return app
