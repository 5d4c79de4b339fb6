# The defaults. docs/topics.md describes each parameter.
/**:
  ros__parameters:
    preset: accurate
    backend: auto
    weights: ""
    stereo_model: ""
    flow_model: ""
    threads: 0
    gpu: 0
    superpixel_count: 600
    min_confidence: 0.6
    sync_tolerance: 0.01
    max_rate: 0.0
    rectify: false
    max_range: 10.0
    voxel_size: 0.05
    map_resolution: 0.05
    camera_height: 0.0
    camera_pitch: 0.0
    camera_roll: 0.0
    base_frame: ""
    odom_frame: ""
    body_mask: ""
    max_slope: 0.17
    min_obstacle_height: 0.08
    max_obstacle_height: 2.0
    scan_frame: ""
    autostart: true
    compressed: false
    calibration: ""
    focal: 0.0
    baseline: 0.0
    layout: auto
    use_color: true
    publish_tf: true
    rigs: ""
