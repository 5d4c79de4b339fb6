#!/bin/bash
# Installs ROS 2 and this package in an Ubuntu image. Arguments: the ROS distribution, then further pip requirements.
set -eo pipefail
distribution=$1
shift
export DEBIAN_FRONTEND=noninteractive PIP_BREAK_SYSTEM_PACKAGES=1
source /etc/os-release

apt-get update
apt-get install -y --no-install-recommends ca-certificates curl python3-pip
release=1.2.0
curl -fsSL -o /tmp/ros.deb \
  "https://github.com/ros-infrastructure/ros-apt-source/releases/download/$release/ros2-apt-source_$release.${VERSION_CODENAME}_all.deb"
dpkg -i /tmp/ros.deb
apt-get update
apt-get install -y --no-install-recommends "ros-$distribution-ros-base" python3-colcon-common-extensions python3-rosdep

rosdep init
rosdep update --rosdistro "$distribution"
rosdep install -y --rosdistro "$distribution" --from-paths src --ignore-src --dependency-types exec --skip-keys rviz2
# With --user, pip does not try to uninstall apt's packages.
pip install --user --no-cache-dir \
  openvino numba "pydantic>=2" platformdirs "rosbags>=0.11" mcap zstandard lz4 "av>=12" onnx "$@"

source "/opt/ros/$distribution/setup.bash"
colcon build --packages-select dense_perception
rm -rf build log /tmp/ros.deb /var/lib/apt/lists/*
