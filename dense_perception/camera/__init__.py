"""Camera calibration, rectification, and checks that a stereo rig matches its calibration."""
