"""A memory in a Hugging Face repository."""

from pathlib import Path

from srcis.errors import StoreError

PREFIX = "hf://"


def downloaded(address: str) -> Path:
    """The folder in the Hugging Face cache for `hf://OWNER/NAME`, with an optional `@REVISION`."""
    from huggingface_hub import snapshot_download

    repository, _, revision = address.removeprefix(PREFIX).partition("@")
    try:
        folder = snapshot_download(repository, revision=revision or None, allow_patterns=["*.json", "*.safetensors"])
    except Exception as error:  # The hub, its HTTP client and its check of names have no base in common.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise StoreError(f"Can't get {address}: {reason}. Check the name and the connection.") from error
    return Path(str(folder))
