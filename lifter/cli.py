"""The `lifter` command."""

import argparse
import difflib
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from lifter.files.text import SourceFile, write_atomically
from lifter.request import Request, make_request
from lifter_runtime.errors import LiftError, LocatedError

_DESCRIPTION = """\
Print FILE with NAME_lifted and NAME_intermediates added after each function that has @lift.
They are ordinary Python, and need nothing from this package. The rest of the file is kept byte
for byte, and only --explain runs it."""
_EXAMPLES = """\
examples:
  lifter model.py -o model_lifted.py
  lifter model.py --lift heating:s,t --lift Beam.residual:tension --diff
  lifter model.py --explain 'heating(np.zeros(200))' --plot pattern.png

exit status: 0, or 2 with `file:line: message` on standard error"""


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.plot is not None and options.explain is None:
        parser.error("--plot needs --explain")
    try:
        _run(options)
    except LocatedError as error:
        print(error, file=sys.stderr)
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lifter",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", metavar="FILE", help="a Python source file")
    parser.add_argument(
        "--lift",
        metavar="FUNCTION:NAMES",
        type=_lift_option,
        action="append",
        default=[],
        help="lift a function that has no decorator, as in heating:s,t or Class.method:s;"
        " repeatable",
    )
    result = parser.add_mutually_exclusive_group()
    result.add_argument(
        "-o", "--output", metavar="OUT", help="write to OUT, atomically and never over FILE"
    )
    result.add_argument("--diff", action="store_true", help="show a unified diff")
    result.add_argument(
        "--explain", metavar="CALL", help="run FILE, and say why the Jacobian of CALL is dense"
    )
    parser.add_argument("--plot", metavar="PICTURE", help="with --explain, save its picture")
    version = f"%(prog)s {metadata.version('sparse-lifter')}"
    parser.add_argument("--version", action="version", version=version)
    return parser


def _lift_option(text: str) -> tuple[str, Request]:
    path, _, names = text.partition(":")
    try:
        if not path.strip():
            raise ValueError
        return path.strip(), make_request([name.strip() for name in names.split(",")])
    except ValueError:
        message = f"expected a function and distinct names, as in heating:s,t, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _run(options: argparse.Namespace) -> None:
    requests: dict[str, Request] = {}
    for path, request in options.lift:
        requests[path] = requests[path].over(request) if path in requests else request
    file = SourceFile.read(options.file)
    for written in filter(None, (options.output, options.plot)):
        if os.path.exists(written) and os.path.samefile(written, options.file):
            raise LiftError("the output would overwrite the input; choose another file", written, 1)

    # Imported here, so that --help and a bad file don't wait for libcst.
    if options.explain is not None:
        from lifter.files.explaining import explain_call

        report = explain_call(file, options.explain, requests, options.plot)
        _print(f"{report}\n".encode(sys.stdout.encoding or "utf-8", "replace"))
        return
    from lifter.files.module import rewrite_file

    outcome = rewrite_file(file, requests)
    if not outcome.lifted:
        note = "nothing to lift: no function has @lift, and none is named with --lift"
        print(f"{options.file}: {note}", file=sys.stderr)
    if options.output is not None:
        write_atomically(options.output, outcome.content)
    else:
        _print(_diff(file, outcome.content) if options.diff else outcome.content)


def _diff(file: SourceFile, content: bytes) -> bytes:
    name = os.fsencode(file.filename)
    after = content.splitlines(keepends=True)
    lines = difflib.diff_bytes(difflib.unified_diff, file.lines, after, name, name)
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith((b"\n", b"\r")) else line + unended for line in lines)


def _print(content: bytes) -> None:
    """Bytes, since a text stream would change the encoding and the line endings."""
    sys.stdout.flush()
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()
