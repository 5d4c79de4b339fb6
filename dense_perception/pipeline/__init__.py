"""The stages of `Rig.step`, and the state that they keep between frames."""
