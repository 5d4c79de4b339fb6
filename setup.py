from glob import glob

from setuptools import find_packages, setup

NAME = "dense_perception"

setup(
    name=NAME,
    version="0.4.0",
    description="Learned optical flow, disparity and superpixels for ROS 2, in real time",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    # Humble's setuptools takes ** for one directory.
    package_data={
        NAME: [
            "weights/*",
            "stage_graphs/*",
            "training/recipes/*.yaml",
            "training/recipes/*/*.yaml",
            "ros/*.xml",
            "evaluation/*.html",
            "evaluation/fleet/*.html",
        ]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*")),
        (f"share/{NAME}/trt_engines", glob("trt_engines/*.yaml")),
    ],
    install_requires=[
        "av>=12",
        "cachetools",
        "jinja2",
        "lz4",
        "matplotlib>=3.5",
        "mcap",
        "numba>=0.57",
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        "openvino>=2025.1",
        "pillow",
        "platformdirs",
        "pydantic>=2",
        "PyYAML",
        "rosbags>=0.11",
        "scikit-image",
        "scipy",
        "tqdm",
        "zstandard",
    ],
    extras_require={
        "train": ["onnx", "safetensors", "torch>=2.9"],
        "fleet": ["distributed>=2024.1", "pyarrow>=14", "pydantic>=2.9"],
        "gpu": ["cuda-bindings", "onnx"],
        "test": ["hypothesis", "pytest", "pytest-xdist"],
    },
    entry_points={
        "console_scripts": [
            f"dense-perception = {NAME}.cli.main:main",
            *(f"{node}_node = {NAME}.ros.main:{node}_node" for node in ("perception", "stereo", "flow", "superpixel")),
        ]
    },
)
