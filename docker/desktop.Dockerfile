# ROS 2 Jazzy on a desktop GPU. This image has never been built: see docs/tensorrt.md.
FROM nvidia/cuda:13.0.2-runtime-ubuntu24.04
ENV PYTHONUSERBASE=/opt/python DENSE_PERCEPTION_CACHE=/cache
WORKDIR /opt/workspace
COPY . src/dense_perception
RUN src/dense_perception/docker/install.sh jazzy "numpy<2" cuda-bindings tensorrt-cu13
ENTRYPOINT ["bash", "-c", "source /opt/workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "run", "dense_perception", "dense-perception", "check"]
