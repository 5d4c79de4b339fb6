"""Generated validation scenes. They depend only on the renderer and the seed."""

import numpy as np

from ..core.images import Size
from .augment import simulate_camera
from .sample import TrainingSample
from .scenes.generate import generate_scenes
from .scenes.renderer import PlaneRenderer


def generate_held_out_scenes(
    renderer: PlaneRenderer, seed: int, count: int, size: Size, noise_sigma: float = 0
) -> list[TrainingSample]:
    """Render `count` scenes. `noise_sigma` is the sensor noise to simulate, for intensities in 0..1."""
    scenes = []
    for scene_index in range(count):
        rng = np.random.default_rng([seed, scene_index])
        (scene,) = generate_scenes([rng], renderer, *size)
        scenes.append(scene._replace(images=simulate_camera(rng, scene.images, noise_sigma)))
    return scenes
