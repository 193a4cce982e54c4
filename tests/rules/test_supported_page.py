"""The tables of docs/supported.md agree with the rules."""

import re
import runpy
from pathlib import Path


def test_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "list_supported.py"))
    written = script["PAGE"].read_text("utf-8").partition(script["MARK"])[2]
    if script["VERSIONS"] in written:
        assert written == script["tables"](), "run python docs/list_supported.py"
    # Other versions have other functions, but all that they share with the page must have a rule.
    supported = script["functions"]()
    for row in written.partition("| Object |")[0].splitlines():
        if row.startswith("| `"):
            namespace, *names = re.findall("`(.+?)`", row)
            present = {name for name in names if name in dir(script["resolve"](namespace))}
            assert present <= set(supported.get(namespace, ()))
