"""Launch actions shared by the launch files."""

from collections.abc import Mapping, Sequence
from typing import Any

from launch.actions import DeclareLaunchArgument, GroupAction, OpaqueFunction
from launch.conditions import IfCondition
from launch.launch_description import LaunchDescription
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, TextSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from ..camera.rectified_pair import SIDES
from ..io.messages.robot_inputs import SENSOR_TYPES
from ..settings import NodeSettings
from . import stereo_image_proc
from .transport import build_transport_environment

PACKAGE = "dense_perception"
PARAMETER_TYPES = {name: type(field.default) for name, field in NodeSettings.model_fields.items()} | {
    "use_sim_time": bool
}
# Each launch argument, and the topics that it remaps.
STEREO_INPUTS = {
    "left_image": ("left/image_rect", "left/image_raw"),
    "right_image": ("right/image_rect", "right/image_raw"),
    "left_info": ("left/camera_info",),
    "right_info": ("right/camera_info",),
    "color_image": ("left/image_rect_color",),
    **{topic: (topic,) for topic in SENSOR_TYPES},
}
MONO_INPUTS = {"image": ("image",), "camera_info": ("camera_info",)}
# Without a namespace the scan would be published on the lidar's topic, and localisation and Nav2 would use it as such.
SCAN_REMAPPINGS = [(topic, f"/stereo{topic}") for topic in ("/scan", "/scan/free", "/scan/limit")]


def get_config_path(name: str) -> PathJoinSubstitution:
    return PathJoinSubstitution([FindPackageShare(PACKAGE), "config", name])


def build_scoped_description(actions: Sequence[Any]) -> LaunchDescription:
    """An include has no scope, so our defaults, such as an empty `use_sim_time`, would replace those of a later one."""
    return LaunchDescription([GroupAction(actions, scoped=True)])


def build_node_actions(executables: Sequence[str], inputs: Mapping[str, Sequence[str]], **defaults: str) -> list[Any]:
    """Return the nodes and one launch argument per input and parameter. Empty arguments are ignored."""
    is_stereo = inputs is STEREO_INPUTS

    def create_nodes(context: Any) -> list[Node]:
        arguments = {name: text for name, text in context.launch_configurations.items() if text}
        remappings = [(topic, arguments[name]) for name in inputs if name in arguments for topic in inputs[name]]
        types = PARAMETER_TYPES
        if is_stereo:
            types = (
                PARAMETER_TYPES
                | stereo_image_proc.SUPPORTED_PARAMETERS
                | dict.fromkeys(stereo_image_proc.IGNORED_PARAMETERS, str)
            )
            remappings += _build_namespace_remappings(arguments) + SCAN_REMAPPINGS
            if "launch_image_proc" in arguments:
                arguments.setdefault("rectify", str(IfCondition(arguments["launch_image_proc"]).evaluate(context)))
        values = {
            name: ParameterValue(TextSubstitution(text=arguments[name]), value_type=value_type)
            for name, value_type in types.items()
            if name in arguments
        }
        return [
            Node(
                package=PACKAGE,
                executable=executable,
                namespace=LaunchConfiguration("namespace"),
                parameters=[LaunchConfiguration("config"), values],
                remappings=remappings,
                additional_env=build_transport_environment(),
                output="screen",
            )
            for executable in executables
        ]

    descriptions = {name: f"The topic to use for {topics[0]}." for name, topics in inputs.items()}
    descriptions |= {name: field.description or "" for name, field in NodeSettings.model_fields.items()}
    descriptions |= {"use_sim_time": "Use the time on /clock.", "namespace": "The camera's namespace."}
    if is_stereo:
        descriptions |= {f"{side}_namespace": f"The namespace of the {side} camera's topics." for side in SIDES}
        descriptions["launch_image_proc"] = "stereo_image_proc's name for rectify."
    return [
        DeclareLaunchArgument(
            "config", default_value=get_config_path("perception.yaml"), description="A parameter file."
        ),
        *(
            DeclareLaunchArgument(name, default_value=defaults.get(name, ""), description=text)
            for name, text in descriptions.items()
        ),
        OpaqueFunction(function=create_nodes),
    ]


def _build_namespace_remappings(arguments: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the remappings for `left_namespace` and `right_namespace`."""
    topics = [topic.partition("/")[::2] for input_topics in STEREO_INPUTS.values() for topic in input_topics]
    return [
        (f"{side}/{name}", f"{namespace.rstrip('/')}/{name}")
        for side, name in topics
        if side in SIDES and (namespace := arguments.get(f"{side}_namespace", side)) != side
    ]
