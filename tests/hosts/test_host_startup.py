"""With its switch set, a host runs on Handrail or does not start. The hosts here are mocks."""

import subprocess
import sys
from pathlib import Path

import pytest

import handrail_startup

HOOK = (Path(__file__).parents[2] / "src" / "handrail-hosts.pth").read_text()
# Like vLLM's loader when `VLLM_PLUGINS` lists only other plug-ins.
VLLM_PLUGINS = """
def load_plugins_by_group(group):
    return {}

def load_general_plugins():
    for plugin in load_plugins_by_group(group="vllm.general_plugins").values():
        plugin()
"""
START_VLLM = "from vllm.plugins import load_general_plugins; load_general_plugins()"


def start(folder, program, **environment):
    for name, text in {
        "vllm/__init__.py": "__version__ = '0.1.0'",
        "vllm/plugins.py": VLLM_PLUGINS,
        "lmdeploy/__init__.py": "",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    program = f"import os; os.environ.update({environment})\n{HOOK}\n{program}"
    return subprocess.run(
        [sys.executable, "-c", program], cwd=folder, capture_output=True, text=True
    )


def test_vllm_loads_the_plugin_even_if_its_list_leaves_it_out(tmp_path):
    result = start(tmp_path, START_VLLM, HANDRAIL_VLLM="1")
    assert result.returncode and "Handrail supports vLLM" in result.stderr


@pytest.mark.parametrize(
    ("switch", "program"), [("HANDRAIL_VLLM", START_VLLM), ("HANDRAIL_LMDEPLOY", "import lmdeploy")]
)
def test_a_broken_install_stops_the_host_only_if_the_switch_is_on(tmp_path, switch, program):
    (tmp_path / "handrail.py").write_text("raise ImportError('a broken build')")
    assert "a broken build" in start(tmp_path, program, **{switch: "1"}).stderr.splitlines()[-1]
    assert start(tmp_path, program, **{switch: "0"}).returncode == 0
    assert start(tmp_path, "pass", **{switch: "1"}).returncode == 0


def test_a_hook_runs_when_its_module_is_imported(tmp_path, monkeypatch):
    (tmp_path / "late_host.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    handrail_startup.after_import("late_host", lambda module: seen.append(module.VALUE))
    assert seen == []
    __import__("late_host")
    handrail_startup.after_import("late_host", lambda module: seen.append(-module.VALUE))
    assert seen == [1, -1]
