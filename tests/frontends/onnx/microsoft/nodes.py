"""Models of one of ONNX Runtime's own operators."""

from onnx import helper

from tests.frontends.onnx.models import one_node


def contrib_node(operator, inputs, fed=(0,), outputs=1, domain="com.microsoft", **attributes):
    """As `one_node`. `outputs` is a count, or the positions of those that are wanted."""
    kept = range(outputs) if isinstance(outputs, int) else outputs
    model, feeds = one_node(operator, inputs, fed, max(kept) + 1, domain=domain, **attributes)
    for position in sorted(set(range(max(kept))) - set(kept), reverse=True):
        model.graph.node[0].output[position] = ""
        del model.graph.output[position]
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feeds


def with_axes(model, **axes):
    """Names the axes of the fed inputs, as `in0="b s _"`, where `_` stays fixed."""
    for item in model.graph.input:
        for size, name in zip(item.type.tensor_type.shape.dim, axes.get(item.name, "").split(), strict=False):
            if name != "_":
                size.dim_param = name
    return model


def spelled(dims):
    """As `cldnnc.compile` takes them."""
    return {name: size if isinstance(size, int) else str(size) for name, size in dims.items()}
