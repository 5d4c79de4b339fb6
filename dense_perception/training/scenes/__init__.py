"""Generated scenes: textured planes in 3-D, seen by a moving stereo camera, with exact ground truth."""
