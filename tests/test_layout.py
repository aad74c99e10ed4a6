"""The rules of the source tree that import-linter cannot hold."""

import os
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import stagetune

MOST_MODULES = 20


def test_no_folder_has_too_many_modules():
    counts = {
        folder: sum(name.endswith(".py") and name != "__init__.py" for name in names)
        for folder, _, names in os.walk(Path(stagetune.__file__).parent, followlinks=True)
    }
    assert any(folder.endswith("forecasting") for folder in counts)
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES} == {}


def test_no_circle_of_imports_runs_through_a_package_and_its_own_modules():
    graph = grimp.build_graph("stagetune", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises at a circle, and names it
    assert order.index("stagetune.training.base.errors") < order.index("stagetune")
