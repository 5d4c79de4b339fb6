# All of Nav2 Jazzy's parameters for a round differential-drive robot whose only range sensor is a forward stereo camera.
# It assumes the namespace /stereo and `odom_frame:=odom`. docs/nav2.md lists the values to adapt to your robot.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.2
      update_frequency: 5.0
      publish_frequency: 2.0
      rolling_window: true
      width: 8
      height: 8
      resolution: 0.05
      # Without this, cells that were never observed count as free.
      track_unknown_space: true
      plugins: [map_layer, obstacle_layer, inflation_layer]
      # The map holds what is out of view, and restores it after a recovery has cleared the costmap.
      map_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /stereo/map/occupancy
        map_subscribe_transient_local: false
      # The map layer has no timeout, so the scans also tell Nav2 that the camera works.
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        # The node filters by height above the estimated ground plane. Nav2's limits, in the odom frame, would lose
        # obstacles on a ramp or when the chassis pitches, so they are wide here and in each source.
        min_obstacle_height: -10.0
        max_obstacle_height: 10.0
        observation_sources: free scan cloud unseen
        # The only source that clears: each beam up to its observed free range.
        free:
          topic: /stereo/scan/free
          data_type: LaserScan
          clearing: true
          marking: false
          # The distance to the nearest visible ground. The camera cannot observe that nearer cells are free.
          raytrace_min_range: 0.7
          # Beyond this range, thin structures and kerbs are not reliably distinguished from free ground.
          raytrace_max_range: 3.0
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
          # In seconds. The costmap goes stale, and the robot stops, when the node stops publishing.
          expected_update_rate: 1.0
        scan:
          topic: /stereo/scan
          data_type: LaserScan
          clearing: false
          marking: true
          obstacle_max_range: 2.9
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
          expected_update_rate: 1.0
        # The cloud also marks obstacles behind the nearest one, and in beams of unknown range.
        cloud:
          topic: /stereo/obstacle_points
          data_type: PointCloud2
          clearing: false
          marking: true
          obstacle_max_range: 2.9
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
          expected_update_rate: 1.0
        # Nav2 never makes a free cell unknown again, and some controllers drive into unknown ones. So near the robot,
        # the end of each beam's free range is marked as an obstacle, until that cell is observed to be free.
        unseen:
          topic: /stereo/scan/free
          data_type: LaserScan
          clearing: false
          marking: true
          obstacle_min_range: 0.8
          obstacle_max_range: 1.5
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8
        cost_scaling_factor: 3.0

# The local costmap's layers in a larger window. They are repeated, because ROS parameter files have no YAML aliases.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.2
      update_frequency: 2.0
      publish_frequency: 1.0
      rolling_window: true
      width: 30
      height: 30
      resolution: 0.05
      track_unknown_space: true
      plugins: [map_layer, obstacle_layer, inflation_layer]
      map_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /stereo/map/occupancy
        map_subscribe_transient_local: false
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        min_obstacle_height: -10.0
        max_obstacle_height: 10.0
        observation_sources: free scan unseen
        free:
          topic: /stereo/scan/free
          data_type: LaserScan
          clearing: true
          marking: false
          raytrace_min_range: 0.7
          raytrace_max_range: 3.0
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
          expected_update_rate: 1.0
        scan:
          topic: /stereo/scan
          data_type: LaserScan
          clearing: false
          marking: true
          obstacle_max_range: 2.9
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
          expected_update_rate: 1.0
        unseen:
          topic: /stereo/scan/free
          data_type: LaserScan
          clearing: false
          marking: true
          obstacle_min_range: 0.8
          obstacle_max_range: 1.5
          min_obstacle_height: -10.0
          max_obstacle_height: 10.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8
        cost_scaling_factor: 3.0

collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    state_topic: collision_monitor_state
    transform_tolerance: 0.2
    source_timeout: 1.0
    base_shift_correction: true
    observation_sources: [limit]
    # `scan` would not do: the monitor reads its NaN (unknown) and -inf (too close) as free.
    limit:
      type: scan
      topic: /stereo/scan/limit
    polygons: [stop_zone]
    stop_zone:
      type: velocity_polygon
      action_type: stop
      min_points: 2
      velocity_polygons: [rotation, forward]
      # No beam ends behind the camera, so the robot can always turn away.
      rotation:
        points: "[[-0.15, 0.05], [-0.15, -0.05], [-0.2, -0.05], [-0.2, 0.05]]"
        linear_min: -1.0
        linear_max: 0.005
        theta_min: -4.0
        theta_max: 4.0
      # It must reach beyond the camera's x plus the scan's `range_min`, where an unknown beam ends.
      forward:
        points: "[[0.55, 0.22], [0.55, -0.22], [0.0, -0.22], [0.0, 0.22]]"
        linear_min: 0.005
        linear_max: 1.0
        theta_min: -4.0
        theta_max: 4.0

controller_server:
  ros__parameters:
    controller_frequency: 20.0
    costmap_update_timeout: 1.0
    failure_tolerance: 0.3
    progress_checker_plugins: [progress_checker]
    goal_checker_plugins: [goal_checker]
    controller_plugins: [FollowPath]
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
      required_movement_radius: 0.3
      movement_time_allowance: 10.0
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
      xy_goal_tolerance: 0.25
      yaw_goal_tolerance: 0.25
    # It turns the camera towards the path first, and crosses the unknown ground below the view, which DWB refuses.
    FollowPath:
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      desired_linear_vel: 0.3
      lookahead_dist: 0.4
      use_rotate_to_heading: true
      rotate_to_heading_min_angle: 0.3
      rotate_to_heading_angular_vel: 0.75
      allow_reversing: false

planner_server:
  ros__parameters:
    costmap_update_timeout: 2.0
    planner_plugins: [GridBased]
    GridBased:
      plugin: nav2_navfn_planner::NavfnPlanner
      tolerance: 0.5
      allow_unknown: true

behavior_server:
  ros__parameters:
    local_frame: odom
    global_frame: odom
    robot_base_frame: base_link
    # The default behaviour trees need all three. The velocity smoother reduces `backup` to a wait.
    behavior_plugins: [spin, backup, wait]
    spin:
      plugin: nav2_behaviors::Spin
    backup:
      plugin: nav2_behaviors::BackUp
    wait:
      plugin: nav2_behaviors::Wait
    # No collision check: it fails on the unknown cells beside the robot, and a round robot turns within its footprint.
    simulate_ahead_time: 0.0
    max_rotational_vel: 0.75

velocity_smoother:
  ros__parameters:
    max_velocity: [0.3, 0.0, 0.75]
    # The robot never reverses, since no camera looks back.
    min_velocity: [0.0, 0.0, -0.75]
    velocity_timeout: 0.3

bt_navigator:
  ros__parameters:
    global_frame: odom
    robot_base_frame: base_link
    odom_topic: /odom

smoother_server:
  ros__parameters:
    smoother_plugins: [simple_smoother]
    simple_smoother:
      plugin: nav2_smoother::SimpleSmoother

waypoint_follower:
  ros__parameters:
    global_frame_id: odom

route_server:
  ros__parameters:
    route_frame: odom
    global_frame: odom

# Nav2's launch file always starts this server, which fails to configure without a dock plugin.
docking_server:
  ros__parameters:
    dock_plugins: [simple_charging_dock]
    simple_charging_dock:
      plugin: opennav_docking::SimpleChargingDock
