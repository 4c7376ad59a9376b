"""Shares stderr with the user's own prints, log records and bars."""

import os
import shutil
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from tqdm import tqdm


def _is_terminal(stream: Any) -> bool:
    return hasattr(stream, "isatty") and bool(stream.isatty())


def is_interactive() -> bool:
    return _is_terminal(sys.stderr) or type(sys.stderr).__module__.startswith("ipykernel")


def width_of_stderr(default: int) -> int:
    with suppress(OSError, ValueError, AttributeError):  # stdout, which shutil asks, may be a file.
        default = os.get_terminal_size(sys.stderr.fileno()).columns or default
    return shutil.get_terminal_size((default, 24)).columns


def encodable(text: str, stream: Any) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    text = text if "µ".encode(encoding, "ignore") else text.replace("µs", "us")
    return text.encode(encoding, "backslashreplace").decode(encoding)


def write_line(text: str) -> None:
    """Write a line that stays, above any of the user's bars."""
    tqdm.write(encodable(text, sys.stderr), file=sys.stderr)
    sys.stderr.flush()


class StatusLine:
    """A line on stderr that is drawn over and over, and gives way to anything else that is written to the terminal.

    While it is open, it stands in for the ``write`` of the streams themselves. Replacing ``sys.stderr`` would miss the
    log handlers that hold the stream already.
    """

    def __init__(self) -> None:
        self._stream, self._shown, self._is_free = sys.stderr, 0, True
        streams: list[Any] = [sys.stderr, *filter(_is_terminal, [sys.stdout])]
        self._write = sys.stderr.write
        self._watched = [
            (stream, vars(stream).get("write")) for stream in dict.fromkeys(streams) if hasattr(stream, "__dict__")
        ]
        for stream, _ in self._watched:
            stream.write = partial(self._give_way, stream.write)

    def _give_way(self, write: Any, text: str) -> Any:
        if text:
            with suppress(OSError, ValueError):  # Trouble with stderr is no reason for a print to fail.
                self._clear()
            self._is_free = text[-1] in "\r\n"
        return write(text)

    def _clear(self) -> None:
        shown, self._shown = self._shown, 0
        if shown:
            self._write(f"\r{' ' * shown}\r")
            self._stream.flush()

    def draw(self, text: str) -> None:
        if self._is_free:  # Or else the cursor is in another bar, or in a line that is not finished.
            self._write(f"\r{encodable(text, self._stream):<{self._shown}}")
            self._stream.flush()
            self._shown = len(text)

    def close(self) -> None:
        for stream, before in self._watched:
            if before is None:
                vars(stream).pop("write", None)
            else:
                stream.write = before
        if self._shown:  # What is shown stays.
            self._write("\n")
