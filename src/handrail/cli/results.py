"""Writes a command's results so that none is lost, and so that the same command resumes.

A result is appended to the output file as soon as it is ready, with a fingerprint of all that it
depends on. The file is only ever appended to, or replaced in one step by a complete copy, so a
kill or a full disk costs at most a torn last line. The lines are put in order when the run ends.
"""

import hashlib
import json
import os
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from filelock import lock_descriptor

from handrail.cli.records import RawJson, json_line, read_object
from handrail.errors import HandrailError, RequestError

Fields = dict[str, Any]


class Task(NamedTuple):
    """One line of input. A stored result answers it if it bears one of `fingerprints`."""

    line: int
    id: RawJson | None
    fingerprints: tuple[str, ...]


def fingerprint(*parts: Any) -> str:
    """A short digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def model_name(model: str) -> str:
    """The same from any folder, for a fingerprint."""
    return os.path.realpath(model) if os.path.exists(model) else model


class Format(Protocol):
    """How results are spelt in a file."""

    header: bytes

    def spell(self, fields: Fields) -> bytes: ...

    def read(self, data: bytes) -> Iterator[Fields | None]:
        """Each result, or None for what is not one. A torn last result is left out.

        `line` is an int and `fingerprint` a str. Only a failure has an `error`.
        """
        ...


class JsonLines:
    header = b""

    def spell(self, fields: Fields) -> bytes:
        return json_line(fields)

    def read(self, data: bytes) -> Iterator[Fields | None]:
        # After a power cut, a file can end in zeros where its last block was not yet written.
        *lines, last = data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0").split(b"\n")
        yield from map(self._result, filter(bytes.strip, lines))
        is_ours = b'{"line": '.startswith(last.strip()[:9])
        if (result := self._result(last)) or not is_ours:
            yield result

    def _result(self, line: bytes) -> Fields | None:
        try:
            fields: Fields = {**read_object(line.decode())}
            fields["line"] = int(fields["line"])
        except (RequestError, ValueError, KeyError):
            return None
        if "fingerprint" in fields:
            fields["fingerprint"] = fields["fingerprint"].strip('"')
        return fields if fields.keys() & {"fingerprint", "finish_reason", "error"} else None


class Results:
    """One result for each task. `done` holds those so far by line, from earlier runs too."""

    def __init__(self, tasks: Sequence[Task], form: Format) -> None:
        self.tasks = {task.line: task for task in tasks}
        self.done: dict[int, Fields] = {}
        self._form = form

    @property
    def pending(self) -> list[Task]:
        """The tasks that have no result, or one that is an error."""
        return [t for t in self.tasks.values() if "error" in self.done.get(t.line, ["error"])]

    def add(self, task: Task, result: Fields, fingerprint: str | None = None) -> None:
        """Writes a result, with the task's first fingerprint unless another is given."""
        named = {} if task.id is None else {"id": task.id}
        mark = {} if "error" in result else {"fingerprint": fingerprint or task.fingerprints[0]}
        self._write({"line": task.line, **named, **result, **mark})

    def _write(self, fields: Fields) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


@contextmanager
def open_results(
    path: str, tasks: Sequence[Task], overwrite: bool = False, form: Format | None = None
) -> Iterator[Results]:
    """Results for a file, which are resumed, or for a pipe, a device or "-", which cannot be."""
    form = form or JsonLines()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # so `kill` closes them too
            previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous)
        if is_stream(path):
            stream = stack.enter_context(open_stream(path))
            yield stack.enter_context(closing(_StreamResults(stream, tasks, form)))
        else:
            stored = stack.enter_context(closing(_FileResults(path, tasks, form)))
            stored.resume(overwrite)
            yield stored


class _StreamResults(Results):
    """Holds each result until those before it are written, or until the run is stopped."""

    def __init__(self, stream: IO[bytes], tasks: Sequence[Task], form: Format) -> None:
        super().__init__(tasks, form)
        self._stream = stream
        self._unwritten = sorted(self.tasks, reverse=True)
        stream.write(form.header)

    def _write(self, fields: Fields) -> None:
        self.done[fields["line"]] = fields
        while self._unwritten and self._unwritten[-1] in self.done:
            self._stream.write(self._form.spell(self.done[self._unwritten.pop()]))
        self._stream.flush()

    def close(self) -> None:
        held = [self.done[line] for line in reversed(self._unwritten) if line in self.done]
        self._stream.writelines(map(self._form.spell, held))
        self._stream.flush()


class _FileResults(Results):
    """An output file, locked against other runs. It is left as it was until a result is added."""

    def __init__(self, name: str, tasks: Sequence[Task], form: Format) -> None:
        super().__init__(tasks, form)
        self._name = name
        self._path = Path(os.path.realpath(name))
        self._existed = self._path.exists()
        self._file = self._open()
        self._may_append = False  # whether the file holds whole results, all of them ours
        self._is_tidy = True  # whether it holds `done` and no more, in order
        self._last_line = 0

    def _open(self) -> IO[bytes]:
        file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
        locked = lock_descriptor(file.fileno(), blocking=False)
        if not (locked and os.path.samestat(os.fstat(file.fileno()), self._path.stat())):
            file.close()
            raise HandrailError(f"another run is writing to {self._name}")
        return file

    def resume(self, overwrite: bool) -> None:
        """Takes over the results in the file. Anything else in it is refused, or let go."""
        self._file.seek(0)
        data = self._file.read()
        stored = list(self._form.read(data))
        unclaimed = self._claim([fields for fields in stored if fields], overwrite)
        if not overwrite and (None in stored or unclaimed):
            reason = "is not an output of this command"
            if None not in stored:
                reason = f"answers line {unclaimed[0]['line']} for another input, model or setting"
            raise HandrailError(f"{self._name} {reason}: name another file, or pass --overwrite")
        self._may_append = data == b"".join(self._contents())
        self._is_tidy = self._may_append or bool(self.pending or not self.tasks)
        self._last_line = max(self.done, default=0)

    def _claim(self, stored: list[Fields], overwrite: bool) -> list[Fields]:
        """Fills `done`, and returns the answers that belong to no task.

        An answer whose input has moved to another line follows it. One from before there were
        fingerprints can only be told by its line and its id.
        """
        others = []
        for fields in stored:
            task = self.tasks.get(fields["line"])
            if "error" in fields:
                continue
            if "fingerprint" in fields:
                fits = task and fields["fingerprint"] in task.fingerprints
            else:
                fits = task and not overwrite and _same_id(fields, task)
            if fits and fields["line"] not in self.done:
                self.done[fields["line"]] = fields
            elif self.done.get(fields["line"]) != fields:
                others.append(fields)
        open_lines: dict[str, list[int]] = {}
        for task in reversed(self.pending):
            for mark in task.fingerprints:
                open_lines.setdefault(mark, []).append(task.line)
        unclaimed = []
        for fields in others:
            lines = open_lines.get(fields.get("fingerprint", ""), [])
            while lines and lines[-1] in self.done:
                lines.pop()
            if lines:
                self.done[lines[-1]] = fields | {"line": lines[-1]}
            else:
                unclaimed.append(fields)
        for fields in reversed(stored):  # an error stays until its line has been tried again
            task = self.tasks.get(fields["line"])
            if "error" in fields and task and _same_id(fields, task):
                self.done.setdefault(task.line, fields)
        return unclaimed

    def _write(self, fields: Fields) -> None:
        line = fields["line"]
        with self._reporting():
            if not self._may_append:
                self._rewrite()
            self._is_tidy &= line > self._last_line
            self._last_line = line
            self.done[line] = fields
            size, data = os.fstat(self._file.fileno()).st_size, self._form.spell(fields)
            try:
                while data:
                    data = data[self._file.write(data) :]
            except OSError:
                del self.done[line]
                self._file.truncate(size)
                raise

    def _contents(self) -> Iterator[bytes]:
        yield self._form.header
        yield from (self._form.spell(self.done[line]) for line in sorted(self.done))

    def _rewrite(self) -> None:
        replace_file(self._path, self._contents(), before_renaming=self._file)
        self._file = self._open()
        self._may_append = self._is_tidy = True

    def close(self) -> None:
        try:
            if not self._is_tidy:
                with self._reporting():
                    self._rewrite()
            if not self._file.closed:
                os.fsync(self._file.fileno())
        finally:
            self._file.close()
        if self.tasks and not self._existed and not self._path.stat().st_size:
            self._path.unlink()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "the results so far are kept, and the same command resumes"
            raise HandrailError(f"cannot write {self._name}: {error.strerror}; {advice}") from None


def _same_id(fields: Fields, task: Task) -> bool:
    if (stored := fields.get("id")) is None or task.id is None or stored == task.id:
        return stored == task.id
    with suppress(ValueError):  # ids used to be respelt, `1.10` as `1.1`
        return bool(json.loads(stored) == json.loads(task.id))
    return False


def replace_file(
    path: Path, contents: Iterable[bytes], before_renaming: IO[bytes] | None = None
) -> None:
    """Gives a file new contents in one step, or fails and leaves it as it was.

    `before_renaming` is an open handle on it, to close at the last moment.
    """
    path = Path(os.path.realpath(path))
    copy = path.with_name(f".handrail-{os.urandom(6).hex()}.tmp")
    try:
        with open(copy, "xb") as file:
            if path.exists():
                shutil.copymode(path, copy)
            file.writelines(contents)
            file.flush()
            os.fsync(file.fileno())
        if before_renaming is not None:
            before_renaming.close()  # Windows cannot replace a file that is open
        os.replace(copy, path)
    finally:
        copy.unlink(missing_ok=True)


def is_stream(path: str) -> bool:
    """Whether an output cannot be read back: standard output, a pipe or a device."""
    named = path in ("-", "/dev/stdout", "/dev/stderr") or path.startswith("/dev/fd/")
    return named or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def open_stream(path: str) -> Iterator[IO[bytes]]:
    if path == "-":
        yield sys.stdout.buffer
    else:
        with open(path, "ab") as stream:
            yield stream


def refuse_to_overwrite(output: str, inputs: Mapping[str, str | None]) -> None:
    """Raises if `output` is, under any name, a file that a flag in `inputs` reads."""
    written = _identity(output, sys.stdout)
    for flag, path in inputs.items():
        if written and path is not None and _identity(path, sys.stdin) == written:
            raise HandrailError(f"the output would overwrite {flag}")


def _identity(path: str, standard: IO[str]) -> tuple[int, int] | None:
    """What tells a regular file from all others. "-" stands for the `standard` stream."""
    try:
        status = os.fstat(standard.fileno()) if path == "-" else os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
