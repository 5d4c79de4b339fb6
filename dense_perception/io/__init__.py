"""ROS messages, recordings and output files. Nothing here needs a ROS install."""
