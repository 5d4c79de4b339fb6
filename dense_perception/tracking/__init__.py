"""Detection and tracking of objects that move independently of the camera."""
