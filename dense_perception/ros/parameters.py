"""ROS parameters, derived from the settings."""

import contextlib
import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from ..core.errors import InputError
from ..core.files import validate_model
from ..settings import NodeSettings, get_choices
from . import stereo_image_proc


@contextlib.contextmanager
def create_temporary_node(name: str, remapping: Sequence[str] = ()) -> Iterator[Node]:
    """Yield a node that exists only to read the parameter overrides for the node `name`."""
    node = Node(name, cli_args=["--ros-args", *remapping], enable_rosout=False, start_parameter_services=False)
    try:
        yield node
    finally:
        node.destroy_node()


def read_inherited_parameters(name: str, remapping: Sequence[str]) -> list[Parameter]:
    """Return the parameters that the node `name` inherits from a configuration for stereo_image_proc."""
    legacy_overrides: dict[str, Parameter] = {}
    for node_name in stereo_image_proc.NODE_NAMES:
        with create_temporary_node(node_name, [*remapping, "-r", f"__node:={node_name}"]) as reader:
            legacy_overrides = reader._parameter_overrides | legacy_overrides
    with create_temporary_node(name, remapping) as reader:
        node_overrides = reader._parameter_overrides
    values = {key: parameter.value for key, parameter in (legacy_overrides | node_overrides).items()}
    inherited = {
        key: parameter.value for key, parameter in legacy_overrides.items()
    } | stereo_image_proc.convert_parameters(values)
    # The shipped parameter file lists every default, so only a non-default value counts as set by the user.
    defaults = NodeSettings().model_dump()
    explicit_names = {key for key, parameter in node_overrides.items() if parameter.value != defaults.get(key)}
    return [Parameter(key, value=value) for key, value in inherited.items() if key not in explicit_names]


def declare_settings(node: Node, on_change: Callable[[NodeSettings], None]) -> NodeSettings:
    """Declare the parameters and return their values. `on_change` is called with each valid update."""
    schema = NodeSettings.model_json_schema()["properties"]
    for name, field in NodeSettings.model_fields.items():
        # Dynamic typing accepts 1 for 1.0 in a parameter file; `NodeSettings` validates the type.
        descriptor = ParameterDescriptor(description=field.description, dynamic_typing=True)
        descriptor.additional_constraints = ", ".join(get_choices(name))
        minimum, maximum = schema[name].get("minimum"), schema[name].get("maximum")
        if field.annotation is int:
            descriptor.integer_range = [IntegerRange(from_value=minimum, to_value=maximum)]
        elif field.annotation is float:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(minimum), to_value=float(maximum))]
        node.declare_parameter(name, field.default, descriptor)

    if ignored_names := [name for name in stereo_image_proc.IGNORED_PARAMETERS if name in node._parameter_overrides]:
        node.get_logger().warning(
            f"these parameters of stereo_image_proc have no effect here: {', '.join(ignored_names)}"
        )
    # ROS ignores undeclared parameters, and a file may also configure other nodes, so only likely typos are reported.
    for name in node._parameter_overrides.keys() - NodeSettings.model_fields.keys():
        for suggestion in difflib.get_close_matches(name.lower(), NodeSettings.model_fields, n=1, cutoff=0.85):
            node.get_logger().warning(
                f"the parameter {name} does not exist, and is ignored: did you mean {suggestion}?"
            )

    def build_settings(changes: list[Any]) -> NodeSettings:
        values = {name: node.get_parameter(name).value for name in NodeSettings.model_fields}
        return validate_model(
            NodeSettings,
            values | {parameter.name: parameter.value for parameter in changes if parameter.name in values},
            "parameter",
        )

    def on_set_parameters(changes: list[Any]) -> SetParametersResult:
        try:
            on_change(build_settings(changes))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set_parameters)
    return build_settings([])
