import json
from pathlib import Path

import pytest
from support.driver import processes_with


@pytest.mark.timeout(400)
def test_two_thousand_mixed_runs_leave_nothing(user_sbx, nap):
    program = Path(__file__).with_name("mixed_runs.py").read_text()
    warnings = "import warnings; warnings.simplefilter('always', ResourceWarning)\n"
    done = user_sbx.api(warnings + program, env={"NAP": nap}, timeout=380)
    assert done.stderr == ""
    assert json.loads(done.stdout) == {
        "runs": 2000,
        "inside": ["sh"],  # which is doing the looking
        "descriptors": 0,
        "children": False,
        "files": [],
    }
    assert processes_with(nap) == []
