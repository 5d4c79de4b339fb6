"""From a disparity map to the ground plane, the laser scan and the obstacle cloud."""
