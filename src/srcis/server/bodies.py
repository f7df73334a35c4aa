"""A request's body, turned into inputs and labels. No part of it is ever taken for a path or an address."""

from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from srcis.data.images import Picture
from srcis.data.readers import Item
from srcis.data.texts import Text
from srcis.errors import DataError

MOST_FILES, MOST_TEXTS = 1000, 10_000
_LARGEST_JSON = 16 * 10**6


class Texts(BaseModel):
    model_config = ConfigDict(extra="forbid")

    texts: list[str] = Field(min_length=1)
    labels: list[str | int] = Field(default=[], description="To learn: one for all the texts, or one for each.")


class Body(NamedTuple):
    items: list[Item]
    labels: list[Any]

    @property
    def inputs(self) -> str:
        return "images" if isinstance(self.items[0], Picture) else "texts"

    def pairs(self) -> list[tuple[Item, Any]]:
        if len(self.labels) not in (1, len(self.items)):
            raise DataError(
                f"There are {len(self.labels)} `labels`. Send one for all the {self.inputs}, or one for each."
            )
        return list(
            zip(self.items, self.labels * len(self.items) if len(self.labels) == 1 else self.labels, strict=True)
        )


def _array(description: str, **more: str) -> dict[str, Any]:
    return {"type": "array", "items": {"type": "string", **more}, "description": description}


_FORM = {
    "files": _array("The images.", format="binary"),
    "labels": _array("To learn: one for all the images, or one for each."),
}
DESCRIPTION = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "required": ["files"], "properties": _FORM}},
            "application/json": {"schema": Texts.model_json_schema()},
        },
    }
}


async def read(request: Request) -> Body:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/json":
        return await _texts(request)
    if kind != "multipart/form-data":
        raise HTTPException(415, 'Upload images as the form field `files`, or send JSON such as {"texts": ["…"]}.')
    async with request.form(max_files=MOST_FILES, max_fields=MOST_FILES) as form:
        files, labels = form.getlist("files"), form.getlist("labels")
        uploads = [file for file in files if isinstance(file, UploadFile)]
        if not files or len(uploads) < len(files) or form.keys() - _FORM.keys():
            raise DataError("The form takes uploaded `files`, and `labels`. Paths and addresses are not read.")
        return Body([Picture(await file.read(), file.filename or f"#{i}") for i, file in enumerate(uploads)], labels)


async def _texts(request: Request) -> Body:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > _LARGEST_JSON:
            raise HTTPException(413, f"JSON may have up to {_LARGEST_JSON // 10**6} MB. Send fewer texts at once.")
    try:
        body = Texts.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        where = ".".join(map(str, fault["loc"])) or "The body"
        raise DataError(f'{where}: {fault["msg"]}. Send JSON such as {{"texts": ["…"]}}.') from error
    if len(body.texts) > MOST_TEXTS:
        raise HTTPException(413, f"A request may have up to {MOST_TEXTS:,} texts. Send fewer at once.")
    for index, text in enumerate(body.texts):
        if not text.strip():
            raise DataError(f"Text #{index} is empty. Fill it in or take it out.")
    return Body([Text(text, origin=f"Text #{index}") for index, text in enumerate(body.texts)], list(body.labels))
