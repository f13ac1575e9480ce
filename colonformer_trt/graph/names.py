"""Node names that say which part of the network a node belongs to."""

import ast
from collections import Counter

import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, LiftConstantsToInitializersPass


def module_of(node: ir.Node) -> str:
    module, named, _ = (node.name or "").partition("/")
    return module if named else ""


def name_by_module(model: ir.Model) -> None:
    """Name nodes like `encoder.stages.0.embed/Conv`, and drop the exporter's stack traces."""
    for node in model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        node.name = f"{scopes[-2].removeprefix('network.')}/" if len(scopes) > 1 else None
    name_the_rest(model)
    ClearMetadataAndDocStringPass()(model)


def name_the_rest(model: ir.Model) -> None:
    """Number the nodes afresh. One that an optimiser made joins the module of its input."""
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    seen: Counter[str] = Counter()
    for node in model.graph:
        module = next(filter(None, map(module_of, (node, *node.predecessors()))), "preprocess")
        name = f"{module}/{node.op_type}"
        node.name = f"{name}_{seen[name]}" if seen[name] else name
        seen[name] += 1
        for index, value in enumerate(node.outputs):
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.name = f"{node.name}:{index}"
