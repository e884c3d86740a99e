import ast
from importlib.resources import files


def test_custom_file_parses_on_python_3_11_and_imports_only_mininet():
    tree = ast.parse((files("topologies") / "custom.py").read_text(), feature_version=(3, 11))
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports == ["from mininet.node import Host", "from mininet.topo import Topo"]
