"""Finds the files that a model's name stands for, and reports any failure in one line."""

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from handrail.runtime.messages import ModelError

_ADAPTER_CONFIG = "adapter_config.json"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WITH_QUANTISATION = re.compile(r"(.+):(\w[\w.-]*)")
_PART = re.compile(r"-\d{5}-of-\d{5}$")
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

    A damaged checkpoint can raise nearly anything in the libraries that read it. Some of them
    print banners, which must not end up among a command's answers.
    """
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(_bar_on_terminals) if had_bars else None
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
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
        if quantisation:
            return _gguf_source(source, _download_gguf(place, quantisation))
        if (downloaded := _download_adapter(place)) is None:
            return source
        path = downloaded
    if not quantisation and (path / _ADAPTER_CONFIG).exists():
        return replace(source, location=str(path), adapter=path)
    if not quantisation and (path / "config.json").exists():
        return replace(source, location=str(path))
    names = (file.name for file in path.iterdir())
    return _gguf_source(source, path / _gguf_among(names, quantisation))


def _download_adapter(hub_id: str) -> Path | None:
    """None means a checkpoint, which transformers fetches."""
    from huggingface_hub import snapshot_download
    from transformers.utils import cached_file

    if cached_file(hub_id, "config.json", _raise_exceptions_for_missing_entries=False):
        return None
    if cached_file(hub_id, _ADAPTER_CONFIG, _raise_exceptions_for_missing_entries=False):
        wanted = ["adapter_*", "*token*", "chat_template.*"]
        return Path(snapshot_download(hub_id, allow_patterns=wanted))
    raise ValueError(
        "there is no such folder, and the hub is out of reach or has no such checkpoint; "
        f"for GGUF, name a quantisation, as in {hub_id}:Q4_K_M"
    )


def _download_gguf(hub_id: str, quantisation: str) -> Path:
    """Fetches just the one file. With the hub out of reach, it chooses among cached files."""
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download

    try:
        names = list_repo_files(hub_id)
    except Exception:  # of whichever HTTP library; the next call raises the hub's own, or copes
        folder = Path(snapshot_download(hub_id, allow_patterns=[]))
        cached = (file.relative_to(folder).as_posix() for file in folder.rglob("*"))
        return folder / _gguf_among(cached, quantisation)
    return Path(hf_hub_download(hub_id, _gguf_among(names, quantisation)))


def _gguf_among(names: Iterable[str], quantisation: str) -> str:
    """The one file whose name ends with `quantisation`, which may be its whole name."""
    files = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
    stems = {name: Path(name).stem for name in files}
    wanted = re.escape(quantisation.removesuffix(".gguf"))
    ending = re.compile(rf"(^|[-._]){wanted}$" if quantisation else "", re.I)
    found = [name for name in files if ending.search(_PART.sub("", stems[name]))]
    found = [name for name in found if re.fullmatch(wanted, stems[name])] or found
    if not found:
        others = f"; it has {', '.join(stems.values())}" if files else ""
        raise ValueError(f"it has no {quantisation or 'config.json and no'} GGUF file{others}")
    if any(_PART.search(stems[name]) for name in found):
        whole = [name for name in found if not _PART.search(stems[name])]
        if not whole:
            raise ValueError(f"{found[0]} is one of several parts: join them with llama-gguf-split")
        found = whole
    if len(found) > 1:
        raise ValueError(f"name one of its files after a colon: {', '.join(found)}")
    return found[0]


def _gguf_source(source: ModelSource, file: Path) -> ModelSource:
    with open(file, "rb") as stream:
        if stream.read(4) != b"GGUF":
            raise ValueError(f"{file.name} is not a GGUF file; for a checkpoint, name its folder")
    return replace(source, location=str(file.parent), gguf=file)
