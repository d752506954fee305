"""What reaches the terminal: our own messages in the command line's terms, and errors in one line."""

import logging
import re
import shlex
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from io import StringIO
from typing import Any, NamedTuple

import click

_BAD_INPUT = (ValueError, KeyError, TypeError, OSError, MemoryError)
# The library's arguments whose option has another name.
_RENAMED = {"store": "stream", "columns": "column"}
_ARGUMENT = re.compile(r"(?<![\w/.-])([a-z_]+)=(True\b|\{[^}]*\}|\[[\d, ]+\]|)")
_NOTES, COMMAND_LINE = "topocell.notes", "topocell.command_line"

logger = logging.getLogger("topocell")


class Note(NamedTuple):
    """A message of the library, for the report."""

    text: str
    is_warning: bool


class Group(click.Group):
    """Reports a mistyped command line without the usage text."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[COMMAND_LINE] = shlex.join(["topocell", *args])
        with _short_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _short_usage_errors():
            return super().invoke(ctx)


class Command(click.Command):
    """A command with ``--quiet`` and ``--debug``, whose messages are shown and kept for the report."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += [
            click.Option(["-q", "--quiet"], is_flag=True, help="Print only warnings and errors."),
            click.Option(["--debug"], is_flag=True, help="Show tracebacks and other packages' warnings."),
        ]

    def invoke(self, ctx: click.Context) -> Any:
        quiet, debug = ctx.params.pop("quiet"), ctx.params.pop("debug")
        try:
            with _listening(ctx, quiet=quiet, debug=debug):
                summary = super().invoke(ctx)
        except _BAD_INPUT as error:
            if debug:
                raise
            raise click.ClickException(_as_options(describe(error), self)) from error
        except RuntimeError as error:
            # Usual in containers, whose packages and home folder are both read-only.
            if debug or "no locator available" not in str(error):
                raise
            raise click.ClickException(
                "Compiled code cannot be cached. Set NUMBA_CACHE_DIR to a writable folder."
            ) from error
        if not quiet:
            click.echo("\n".join(summary))


def step(text: str) -> None:
    """Say what is starting."""
    click.echo(f"{text} ...", err=True)


def notes() -> list[Note]:
    """Return what the library has logged during this command."""
    return click.get_current_context().meta[_NOTES]


def describe(error: BaseException) -> str:
    """Return an error's message on one line."""
    text = error.args[0] if isinstance(error, KeyError) and error.args else error
    return " ".join(str(text).split()) or type(error).__name__


def _as_options(text: str, command: click.Command) -> str:
    """Turn advice such as ``Pass spot_size=`` into ``Pass --spot-size``."""
    options = {name for parameter in command.params for name in parameter.opts}

    def option(match: re.Match[str]) -> str:
        name = "--" + _RENAMED.get(match[1], match[1]).replace("_", "-")
        if name not in options:
            return match[0]
        if match[2].startswith("{"):
            return " ".join(f"{name} {role}=NAME" for role in re.findall(r"'(\w+)':", match[2])) or name
        if match[2].startswith("["):
            return f"{name} {match[2][1:-1].replace(' ', '')}"
        return name + (" " if not match[2] and re.match(r"[^\s.,;)]", text[match.end() :]) else "")

    return _ARGUMENT.sub(option, text)


@contextmanager
def _short_usage_errors() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        raise click.UsageError(" ".join(error.format_message().split())) from error


class _Listener(logging.Handler):
    def __init__(self, ctx: click.Context, *, quiet: bool, debug: bool) -> None:
        super().__init__()
        self.command, self.quiet, self.debug, self.terminal = ctx.command, quiet, debug, sys.stderr
        self.notes: list[Note] = ctx.meta.setdefault(_NOTES, [])

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        note = Note(_as_options(record.getMessage(), self.command), record.levelno >= logging.WARNING)
        ours = record.name == logger.name
        if note in self.notes or not (ours or self.debug):
            return
        if ours:
            self.notes.append(note)
        if note.is_warning or not self.quiet:
            tqdm.write(("Warning: " if note.is_warning else "  ") + note.text, file=self.terminal)


@contextmanager
def _listening(ctx: click.Context, *, quiet: bool, debug: bool) -> Iterator[None]:
    from .. import _log  # noqa: F401 (sets the logger's level)

    listener = _Listener(ctx, quiet=quiet, debug=debug)
    root, spatialdata = logging.getLogger(), logging.getLogger("spatialdata._logging")
    with ExitStack() as stack:
        root.addHandler(listener)
        stack.callback(root.removeHandler, listener)
        stack.callback(setattr, spatialdata, "disabled", spatialdata.disabled)
        spatialdata.disabled = not debug  # it has a handler of its own
        stack.enter_context(warnings.catch_warnings(action="default"))
        logging.captureWarnings(True)  # all are other packages', since ours go to the logger
        stack.callback(logging.captureWarnings, False)
        if quiet:
            stack.enter_context(redirect_stderr(StringIO()))
        # A scheduler's request to stop then clears away unfinished files, as Ctrl-C does.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield
