import array

import pytest
from pydantic import ValidationError

from dense_perception.settings import Settings


@pytest.mark.parametrize("value", ["3,7", "[3, 7]", [3, 7], array.array("q", [3, 7])])
def test_labels_are_parsed_as_the_shell_ros_and_python_give_them(value):
    settings = Settings(dynamic_labels=value, object_labels=5)
    restored = Settings(**settings.get_rig_arguments())
    assert (restored.dynamic_labels, restored.object_labels, restored.untraversable_labels) == ((3, 7), (5,), ())


@pytest.mark.parametrize("value", [0, "-1", "person", 1.5, 2**31])
def test_a_label_must_be_a_positive_int32(value):
    with pytest.raises(ValidationError, match="dynamic_labels"):
        Settings(dynamic_labels=value)
