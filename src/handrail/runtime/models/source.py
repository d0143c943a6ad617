"""Finds the files that a model's name stands for, and reports any failure in one line."""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from handrail.runtime.messages import ModelError

_ADAPTER_CONFIG = "adapter_config.json"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WITH_QUANTISATION = re.compile(r"(.+):(\w+(?:-\w+)*)")
_LONGEST_REASON = 400


@dataclass(frozen=True)
class ModelSource:
    """Where a model's files are."""

    name: str  # as the user gave it
    location: str  # the folder or hub id that transformers reads
    trust_remote_code: bool = False
    gguf: Path | None = None
    adapter: Path | None = None  # a LoRA folder, to merge into the model at `location`


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keeps transformers quiet, and turns whatever goes wrong into a one-line `ModelError`.

    A damaged checkpoint can raise nearly anything in the libraries that read it.
    """
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(_bar_on_terminals) if had_bars else None
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(f"cannot load {name}: {one_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.set_tqdm_hook(hook)


def _bar_on_terminals(factory: Callable[..., object], args: tuple, options: dict) -> object:
    return factory(*args, **options | {"disable": None})


def one_line(error: Exception) -> str:
    """The first paragraph of an error's message."""
    text = " ".join(str(error).strip().partition("\n\n")[0].split())
    if "`CONVERSION` entries" in text:  # of a report that `loading` has silenced
        return "weights that it stores in parts, such as experts, are missing or misshapen"
    if isinstance(error, KeyError) or not text:
        text = f"{type(error).__name__} {text}".strip()
    return text if len(text) <= _LONGEST_REASON else text[:_LONGEST_REASON] + "..."


def locate(name: str, trust_remote_code: bool = False) -> ModelSource:
    """`name` is a folder, a GGUF file or a hub id; `:Q4_K_M` after it picks a GGUF file."""
    with loading(name):
        source = _locate(ModelSource(name, name, trust_remote_code))
        if source.adapter is None or (source.adapter / "config.json").exists():
            return source
        settings = json.loads((source.adapter / _ADAPTER_CONFIG).read_text("utf-8-sig"))
        if not (base := settings.get("base_model_name_or_path")):
            raise ValueError(f"its {_ADAPTER_CONFIG} has no base_model_name_or_path")
        if (source.adapter / base).exists():
            base = str(source.adapter / base)
    with loading(f"{base}, the base model of {name}"):
        found = _locate(replace(source, location=base, adapter=None))
        if found.adapter is not None:
            raise ValueError("it is an adapter itself")
        return replace(found, adapter=source.adapter)


def _locate(source: ModelSource) -> ModelSource:
    place, quantisation = source.location, ""
    if not Path(place).expanduser().exists() and (parts := _WITH_QUANTISATION.fullmatch(place)):
        place, quantisation = parts.groups()
    path = Path(place).expanduser()
    if path.is_file():
        return _gguf_source(source, path)
    if not path.is_dir():
        if not _HUB_ID.fullmatch(place) or place.lower().endswith(".gguf"):
            raise ValueError("there is no such file or folder")
        if (downloaded := _download(place, quantisation)) is None:
            return source
        path = downloaded
    if not quantisation and (path / _ADAPTER_CONFIG).exists():
        return replace(source, location=str(path), adapter=path)
    if not quantisation and (path / "config.json").exists():
        return replace(source, location=str(path))
    return _gguf_source(source, _gguf_in(path, quantisation))


def _download(hub_id: str, quantisation: str) -> Path | None:
    """Fetches a GGUF file or an adapter. None means a checkpoint, which transformers fetches."""
    from huggingface_hub import snapshot_download
    from transformers.utils import cached_file

    if quantisation:
        wanted = [f"*[-._]{spelling}.gguf" for spelling in _spellings(quantisation)]
        return Path(snapshot_download(hub_id, allow_patterns=wanted, ignore_patterns="*mmproj*"))
    if cached_file(hub_id, "config.json", _raise_exceptions_for_missing_entries=False):
        return None
    if cached_file(hub_id, _ADAPTER_CONFIG, _raise_exceptions_for_missing_entries=False):
        wanted = ["adapter_*", "*token*", "chat_template.*"]
        return Path(snapshot_download(hub_id, allow_patterns=wanted))
    raise ValueError(
        "there is no such folder, and the hub is out of reach or has no such checkpoint; "
        f"for GGUF, name a quantisation, as in {hub_id}:Q4_K_M"
    )


def _spellings(quantisation: str) -> set[str]:
    return {quantisation, quantisation.upper(), quantisation.lower()}


def _gguf_in(folder: Path, quantisation: str) -> Path:
    ending = re.compile(rf"(^|[-._]){re.escape(quantisation)}$" if quantisation else "", re.I)
    files = sorted(file for file in folder.glob("*.gguf") if "mmproj" not in file.name)
    files = [file for file in files if ending.search(file.stem)]
    if len(files) > 1:
        raise ValueError(f"name one of its files: {', '.join(file.name for file in files)}")
    if not files:
        raise ValueError(f"it has no {quantisation or 'config.json and no'} GGUF file")
    return files[0]


def _gguf_source(source: ModelSource, file: Path) -> ModelSource:
    with open(file, "rb") as stream:
        if stream.read(4) != b"GGUF":
            raise ValueError(f"{file.name} is not a GGUF file; for a checkpoint, name its folder")
    return replace(source, location=str(file.parent), gguf=file)
