"""The command line on a long module with one lifted function, against libcst's parse and print."""

import inspect
import tempfile
from pathlib import Path

import libcst

from lifter.cli import main
from suite.isolation import Result
from suite.models import heating
from suite.session import Report, Session
from suite.tables import comparison, cost_row, figure
from suite.timing import least

LINES = 10_000
FILLER = '''

def smooth_{k}(values, passes={k}):
    """Average neighbours."""
    total = 0.0
    for step in range(passes):  # in place
        values[1:-1] = 0.5 * (values[2:] + values[:-2])
        total += np.sum(values) if step % 2 else -1.0
    return {{"values": values, "total": total}}
'''


def measure() -> Result:
    fillers = [FILLER.format(k=k) for k in range(LINES // FILLER.count("\n"))]
    fillers.insert(len(fillers) // 2, f'\n\n@lift("s")\n{inspect.getsource(heating)}')
    text = "import numpy as np\n\nfrom lifter import lift\n" + "".join(fillers)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "model.py"), Path(folder, "lifted.py")
        source.write_text(text)
        ours = least(lambda _: main([str(source), "-o", str(output)]))
        if "def heating_lifted" not in output.read_text():
            raise AssertionError("nothing was lifted")
    return {"seconds": ours, "libcst": least(lambda _: libcst.parse_module(text).code)}


def run(session: Session) -> Report:
    result = session.measure(("rewriter", "lifter"), measure)
    what = f"a module of {LINES:,} lines, against libcst's parse and print"
    row = cost_row(what, result, figure(result, "libcst"))
    return Report(comparison([row]), packages=("libcst",))
