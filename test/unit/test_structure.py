"""The package's layers import only from lower layers."""

import ast

import pytest
from support.paths import ROOT

PACKAGE = ROOT / "dense_perception"
LAYERS = [
    "__main__",
    "cli",
    "training",
    "evaluation",
    "ros simulation",
    "io",
    "__init__",
    "rig",
    "pipeline",
    "scene",
    "regions",
    "mapping tracking",
    "odometry",
    "depth",
    "settings pooling camera",
    "perception",
    "inference",
    "network geometry",
    "config",
    "core",
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
DEPENDENCY_LAYERS = {"rclpy": "ros", "openvino": "inference", "distributed": "evaluation", "pyarrow": "evaluation"}


def iter_imports(path):
    """Yield the top-level name of each module that `path` imports, and whether it belongs to the package."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (0, len(path.relative_to(PACKAGE).parts)):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((name.partition(".")[0], node.level > 0) for name in names)


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_a_layer_imports_only_lower_layers(layer):
    layer_name = layer.removesuffix(".py")
    for path in (PACKAGE / layer).rglob("*.py") if layer_name == layer else [PACKAGE / layer]:
        for name, is_internal in iter_imports(path):
            assert name != "dense_perception", f"{path} must use a relative import"
            if is_internal:
                assert name == layer_name or LAYER_INDICES[name] > LAYER_INDICES[layer_name], f"{path} imports {name}"
            else:
                assert DEPENDENCY_LAYERS.get(name, layer_name) == layer_name, f"{path} imports {name}"
