"""The ROS nodes. This is the only subpackage that imports rclpy."""
