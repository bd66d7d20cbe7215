"""Following a repro's imports through its own modules."""

import pytest

from bisectbot.options import gather
from bisectbot.repro.repro import load_repro


def load(folder, files, command=None):
    """Load `main.py` as a script, or else `command`."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    if command:
        return load_repro(None, "", "", gather({"cmd": command, "dir": folder}, {}), {"torch"}, None)
    return load_repro(folder / "main.py", files["main.py"], "", gather({}, {}), {"torch"}, None)


def optional(module):
    return f"try:\n    import {module}\nexcept ImportError:\n    pass\n"


@pytest.mark.parametrize("command", [None, "python main.py"])
def test_local_modules_are_followed_unless_the_venv_provides_them(tmp_path, command):
    files = {
        "main.py": "import os, torch, helper\n" + optional("extra"),
        "helper.py": "import numpy, helper",
        "extra.py": "import onnx",
        "torch/__init__.py": "import sympy",
    }
    assert load(tmp_path, files, command).imports == {"torch": True, "numpy": True, "onnx": False}


@pytest.mark.parametrize("command", [None, "python main.py"])
@pytest.mark.parametrize("main", ["import helper\n" + optional("extra"), optional("extra") + "import helper"])
def test_a_module_that_is_also_reached_through_an_optional_import_stays_required(tmp_path, command, main):
    files = {"main.py": main, "extra.py": "import helper", "helper.py": "import numpy"}
    assert load(tmp_path, files, command).imports == {"numpy": True}


def test_a_script_gets_every_file_of_a_package_next_to_it(tmp_path):
    files = {"main.py": "import models", "models/__init__.py": "", "models/deep/net.py": "def f():\n    import timm"}
    repro = load(tmp_path, files)
    assert repro.script.siblings.keys() == {"models/__init__.py", "models/deep/net.py"}
    assert repro.imports == {"timm": True}


def test_in_a_checkout_an_import_inside_a_helpers_function_is_optional(tmp_path):
    files = {"main.py": "import models", "src/models/__init__.py": "import numpy\ndef f():\n    import timm"}
    assert load(tmp_path, files, "python main.py").imports == {"numpy": True, "timm": False}
