"""A model's name or folder, turned into a loaded model and the revision that it came from."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError

from srcis.errors import ModelError, some_of
from srcis.models.record import ModelRecord
from srcis.progress import log

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*", "runs/*")
# transformers reads `.bin` with torch's weights-only loader. Some older encoders have nothing else.
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def load_model[T](name: str, build: Callable[[Path], T], **options: Any) -> T:
    """`in_folder`, for a `build` that uses transformers."""
    return in_folder(name, quiet()(build), **options)


def in_folder[T](
    name: str,
    build: Callable[[Path], T],
    *,
    role: str,
    remedy: str,
    recorded: ModelRecord | None = None,
    weights: Sequence[str] = _WEIGHTS,
    whole: bool = False,
) -> T:
    """Call `build` on the model's folder. A model in the cache is used without asking the network.

    `name` is a folder, or a Hugging Face name with an optional `@revision`. `weights` are alternative
    patterns for the weight files, best first. `whole` is for a `build` that reads meaning into a file's absence:
    other programs put only the files that they need in the cache.
    """
    try:
        if Path(name).is_dir():
            return build(Path(name))
        if Path(name).is_absolute() or name.startswith((".", "~")):
            raise FileNotFoundError("there is no such folder")
        repo, _, named_revision = name.partition("@")
        revision = recorded.revision if recorded and recorded.revision != recorded.digest else named_revision or None
        try:
            return build(_cached(repo, revision, weights, whole))
        except OSError, CachedRepoTreeNotFoundError:
            return build(_download(repo, revision, weights, role))
    except ModelError:
        raise
    except Exception as error:  # Four libraries and a network are at work here, each with errors of its own.
        cause = error.__cause__ if type(error).__name__ == "DryRunError" and error.__cause__ else error
        reason = next((line.strip(" .") for line in str(cause).splitlines() if line.strip()), type(cause).__name__)
        raise ModelError(f"Can't load the {role} {name}: {reason}. {remedy}") from error


def pretrained(model_class: Any, folder: Path, unused: tuple[str, ...] = (), /, **options: Any) -> Any:
    """A frozen transformers model. Weights that the folder lacks are an error, unless they start with `unused`."""
    if (folder / "adapter_config.json").exists():
        raise ValueError("it is an adapter, not a whole model")
    options |= {"trust_remote_code": False, "use_kernels": False}  # Either would run code from the Hub.
    model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise ValueError(f"it lacks the weights {some_of(missing, 3)}")
    return model.eval().requires_grad_(False)


def tokenizer_of(folder: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:  # Without the files, transformers makes an empty one.
        raise ValueError("it has no tokenizer files")
    if not tokenizer.is_fast:
        raise ValueError("it has no fast tokenizer")
    return tokenizer


def positions_of(model: Any) -> int | None:
    """The most tokens that a model reads, if it has a limit."""
    config = model.config.get_text_config()
    limit: int | None = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    # RoBERTa's kind counts positions from after its padding index.
    skipped = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    return limit - skipped - 1 if limit and skipped is not None else limit


def identified(name: str, folder: Path, recorded: ModelRecord | None, flag: str) -> ModelRecord:
    """What the weights in `folder` are. Others than those `recorded` are refused."""
    commit = None if Path(name).is_dir() else folder.name
    digest = recorded.digest if recorded and recorded.revision == commit else _digest_of(folder)
    if recorded and recorded.digest != digest:
        raise ModelError(
            f"The weights of {name} are not those that this memory was learned with "
            f"({recorded.revision[:19]}). Give {flag} the original model."
        )
    return recorded or ModelRecord(revision=commit or digest, digest=digest)


def _digest_of(folder: Path) -> str:
    """Identifies a model's weights, wherever they are."""
    digest = hashlib.sha256()
    for path in next(filter(None, (sorted(folder.glob(pattern)) for pattern in (*_WEIGHTS, "*.safetensors"))), []):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _cached(repo: str, revision: str | None, weights: Sequence[str], whole: bool) -> Path:
    if whole:  # Without the list of the model's files, any folder passes for complete.
        get_cached_repo_tree(repo, revision=revision)
    for pattern in weights:
        folder = Path(
            snapshot_download(
                repo,
                revision=revision,
                allow_patterns=[pattern, *_SMALL_FILES] if whole else [pattern],
                ignore_patterns=list(_OTHER_RUNTIMES),
                local_files_only=True,
            )
        )
        if any(folder.glob(pattern)):
            return folder
    raise FileNotFoundError("the cache has no weights")


def _download(repo: str, revision: str | None, weights: Sequence[str], role: str) -> Path:
    fetch: Any = partial(snapshot_download, repo, revision=revision, ignore_patterns=list(_OTHER_RUNTIMES))
    for pattern in weights:
        with quiet():
            plan = fetch(allow_patterns=[pattern], dry_run=True)
        if plan:
            break
    else:
        raise FileNotFoundError("it has no PyTorch weights")
    if size := sum(file.file_size or 0 for file in plan if file.will_download):
        log.warning(f"Downloading the {role} {repo} ({size / 1e9:.2f} GB). This happens once; Ctrl-C stops it.")
    return Path(fetch(allow_patterns=[pattern, *_SMALL_FILES]))


@contextmanager
def quiet(reports: Any = None) -> Iterator[None]:
    """Hides a library's load reports. What matters in them, missing weights, is checked and raised."""
    from transformers.utils import logging as transformers_logging

    reports = reports or transformers_logging
    level, bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity(logging.ERROR)
    reports.disable_progress_bar()
    try:
        yield
    finally:
        reports.set_verbosity(level)
        if bars:
            reports.enable_progress_bar()
