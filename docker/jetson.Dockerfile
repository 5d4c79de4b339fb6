# ROS 2 Humble on JetPack 6, which brings TensorRT. This image has never been built: see docs/tensorrt.md.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
ENV PYTHONUSERBASE=/opt/python DENSE_PERCEPTION_CACHE=/cache
WORKDIR /opt/workspace
COPY . src/dense_perception
RUN src/dense_perception/docker/install.sh humble "numpy<1.25" "cuda-bindings<13"
ENTRYPOINT ["bash", "-c", "source /opt/workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "run", "dense_perception", "dense-perception", "check"]
