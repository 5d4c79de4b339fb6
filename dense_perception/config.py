"""The tuned values of the pipeline.

`VerificationConfig`, `TemporalFilterConfig`, `ResidualFlowConfig` and parts of `RegionConfig` are compiled into the
exported graphs: run `make graphs` after changing them. The others are read at run time.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class FallbackIntervalConfig:
    """The disparity interval of an estimator that predicts none. Cells are those of the estimator's grid.

    A cell's uncertainty is one minus its confidence. The values minimise the quantile loss at 1% and 99% on generated
    scenes, over both presets.
    """

    min_margin_cells: float = 0.25
    margin_cells: float = 19.0  # times the uncertainty
    margin_fraction: float = 2.3  # of the disparity, times the squared uncertainty
    extrema_weight: float = 58.0  # times the uncertainty: the fraction of the distance to the local extrema, up to one
    extrema_window_cells: int = 15


@dataclass(frozen=True)
class StripConfig:
    """The photometric test for thin structures of one orientation. A strip is 48 px long, and one starts every 16."""

    enabled: bool
    candidate_count: int  # the strips that are searched, which bounds the time
    side_distances: tuple[int, ...]  # cells of the residual; at one of these, the strips on both sides must match
    max_cost_ratio: float  # of the nearer match to the estimate
    min_ambiguous_support: int  # collinear strips with one disparity, from which the pixels are invalid


@dataclass(frozen=True)
class UniquenessConfig:
    """The photometric test for repetitive texture."""

    enabled: bool = True
    tile_counts: tuple[int, int] = (15, 10)  # rows and columns
    line_count: int = 2  # lines of 48 px in each tile
    min_texture_variance: float = 4.0
    noise_variance: float = 1.0
    match_fraction: float = 0.35  # of the cost of a random match
    mismatch_fraction: float = 0.9
    min_match_count: int = 3
    distinct_ratio: float = 0.15  # of the second-best match's cost, below which the estimated match is unique


@dataclass(frozen=True)
class VerificationConfig:
    """Lengths in cells are on the estimator's grid. Variances are in squared grey levels."""

    horizontal_strips: StripConfig = StripConfig(
        True, candidate_count=96, side_distances=(4,), max_cost_ratio=0.5, min_ambiguous_support=3
    )
    vertical_strips: StripConfig = StripConfig(
        True, candidate_count=160, side_distances=(2, 4), max_cost_ratio=0.2, min_ambiguous_support=2
    )
    uniqueness: UniquenessConfig = UniquenessConfig()
    min_correction_px: float = 2.0  # a cell takes a test's disparity only if that is nearer by both of these
    min_correction_fraction: float = 0.08
    strip_noise_variance: float = 1.5
    min_strip_contrast: float = 3.0  # a candidate's residual variance over that of the strips on both sides
    min_nearer_px: float = 3.0
    min_nearer_fraction: float = 0.15  # of the disparity
    same_disparity_px: float = 2.0
    min_resolved_support: int = 5  # collinear strips with one disparity, from which the pixels take that disparity
    max_resolved_cost_ratio: float = 0.5  # of the nearer match to the best match that is not nearer

    # The odds that `min_confidence` requires are multiplied by the squared ratio of the residual to the expected one.
    enable_adaptive_confidence: bool = True
    expected_residual: float = 2.0  # grey levels
    expected_residual_per_gradient: float = 0.16
    odds_factor_range: tuple[float, float] = (0.7, 2.21)
    edge_odds_factor: float = 3.0  # on the near side of a depth edge, which an estimator dilates
    edge_px: float = 3.0
    edge_fraction: float = 0.1  # of the disparity

    unmatched_noise_variance: float = 20.0
    unmatched_variance_fraction: float = 0.7  # of the image's local variance, which the residual's exceeds
    unmatched_area_fraction: float = 0.75

    # A surface is smooth while the disparities of 3×3 cells span less than the larger of the first two, plus the third.
    smooth_px: float = 2.2
    smooth_px_per_downscale: float = 1.0  # the ground's disparity changes by up to 0.5 px per row
    smooth_fraction: float = 0.04
    nearest_fraction: float = 0.95  # of the largest disparity in 7×7 cells, from which a cell is on the nearer surface


@dataclass(frozen=True)
class TemporalFilterConfig:
    agreement_px: float = 0.6
    agreement_fraction: float = 0.02  # of the disparity
    max_brightness_change: float = 16.0  # grey levels
    measurement_weight: float = 0.45  # of a new disparity with a confidence of one
    hysteresis: float = 0.6  # times c·(1 − c), for c = `min_confidence`: the band in which the history decides
    # A cell's score rises with each frame in which it is valid, and falls with each in which it is invalid.
    max_score: int = 4
    min_score_to_stay: int = 1
    min_score_to_enter: int = 3


@dataclass(frozen=True)
class ResidualFlowConfig:
    time_constant_s: float = 1.0  # of the accumulated residual
    min_disparity_px: float = 2.0  # a farther point has no usable position or velocity
    flow_noise_fraction: float = 0.08  # of the flow's length
    disparity_noise_px: float = 0.7  # between two frames
    disparity_noise_fraction: float = 0.015
    other_surface_fraction: float = 0.25  # a larger change of disparity means that the flow starts on another surface
    instant_score: float = 2.0  # from this score, a single frame's residual is reported, because the mean would lag


@dataclass(frozen=True)
class HealthConfig:
    """The faults of a stereo pair. A block is a segment of an image row."""

    max_low_confidence_fraction: float = 0.9  # of the pixels; above it, the remaining matches are coincidental
    alignment_check_interval_s: float = 2.0  # between two epipolar checks of a rig without faults
    max_vertical_disparity_px: float = 2.5  # in an image up to twice that check's working width
    fault_match_fraction: float = 0.75  # repetitive texture causes false matches, and a false fault disables all depth

    # A block has no parallax (under 1/3 px) if its error is below this fraction of the error at a disparity of 1 px.
    zero_parallax_error_ratio: float = 0.25
    noise_factor: float = 4.0  # a block differs if its error exceeds this multiple of that of zero-parallax blocks
    max_differing_fraction: float = 0.01  # relative to the number of zero-parallax blocks

    min_changed_fraction: float = 0.1  # of the pixels, for an image to count as new
    min_motion_contrast_ratio: float = 0.25  # mean change / contrast, above which the camera or much of the scene moves
    initial_repeat_timeout_s: float = 2.0  # how long a pair that has never changed may repeat, as in a manual test
    noise_quantile: float = 0.05  # the quantile of the block residuals that estimates the noise
    min_sensor_noise: float = 0.5  # grey levels at that quantile; 8-bit quantisation of two images gives 0.4


@dataclass(frozen=True)
class OdometryConfig:
    """Corner matching, keyframes and the error model of visual odometry."""

    min_corner_strength: float = 4e-5  # OpenCV's smaller eigenvalue; sensor noise on a textureless wall stays below it
    max_patch_error_ratio: float = 0.8  # of a window's mean absolute matching error to its contrast
    min_inlier_fraction: float = 0.1  # of a keyframe's corners, for a motion hypothesis

    # A pattern repeats if one translation maps this fraction of the corners onto windows with this correlation.
    max_repeated_fraction: float = 0.35
    min_repeat_correlation: float = 0.55
    min_proposal_correlation: float = 0.7  # of the one corner whose repetition proposes that translation
    repeat_error_ratio: float = 4.0  # a motion is then ambiguous unless the period is this multiple of its innovation
    max_rest_innovation_px: float = 1.0  # up to which a camera of unknown speed may be at rest on such a pattern

    # So that a static camera cannot drift, a keyframe is retained while this many inliers stay within this flow.
    keyframe_min_inlier_fraction: float = 0.8
    keyframe_max_flow_px: float = 4.0
    degraded_frame_ratio: float = 0.6  # of the keyframe's corner count or strength, below which a frame is blurred

    # Matching errors are correlated, so the true standard deviation is this multiple of what the residuals imply.
    sigma_inflation: float = 2.0
    projector_sigma_inflation: float = 2.0  # a further factor, because the pattern's residue biases every corner
    # The errors that remain after calibration.
    scale_error_fraction: float = 0.006  # of the translation
    rotation_error_fraction: float = 0.01  # of the rotation
    heading_drift_rad_per_m: float = 2e-4
    # While tracking is lost, the pose's uncertainty grows at the last speeds plus these.
    lost_speed_sigma: float = 1.0  # m/s
    lost_angular_speed_sigma: float = 0.5  # rad/s

    initial_jitter_s: float = 0.005  # of the first interval; that of later ones is measured
    twist_timeout_s: float = 0.5  # after which a twist no longer predicts the motion
    max_frame_gap_s: float = 3.0  # a longer interval has no twist, and resets all else that spans frames
    max_reordering_s: float = 1.0  # a stamp that steps back further starts a new time line

    # These distinguish the ego-motion from the motion relative to a large moving object.
    max_acceleration: float = 12.0  # m/s²
    max_angular_acceleration: float = 20.0  # rad/s²
    max_occlusion_s: float = 10.0  # for which a moving object that fills the view is not taken as the static scene
    # A motion prior's error beyond its covariance, from its timing, its extrinsics and its scale.
    prior_error_fraction: float = 0.07  # of its motion
    prior_speed_sigma: float = 0.03  # m/s
    prior_angular_speed_sigma: float = 0.03  # rad/s
    min_static_depth_ratio: float = 2.0  # of the farthest to the nearest points, from which they overrule a prior


@dataclass(frozen=True)
class OnlineCalibrationConfig:
    """Pixel values hold for images up to twice the epipolar check's working width, and scale with wider ones."""

    max_drift_rad: float = math.radians(0.8)  # after a larger rotation, the baseline and the lenses may have moved too
    min_vertical_disparity_px: float = 0.6  # from which it is corrected; calibrated rigs show up to 0.5
    min_correction_change_px: float = 0.2  # by which an estimate must differ from the correction to replace it
    sudden_change_px: float = 0.4  # of the vertical disparity in one frame, which indicates a decalibration
    max_fit_error_px: float = 0.5  # the median residual of an accepted epipolar fit
    decalibration_px: float = 1.0  # the vertical disparity from which a yaw is probable too
    fit_interval_s: float = 0.25  # between epipolar fits while the vertical disparity is unchanged
    search_interval_s: float = 1.0  # between searches of the whole image while few corners match

    max_yaw_sigma_px: float = 0.8  # of disparity; with a larger standard deviation, the yaw is unobservable
    # Of the yaw from motion, however many measurements are fused. A calibrated car shows up to twice this.
    systematic_yaw_sigma_rad: float = math.radians(0.025)
    # Standard deviations from which a yaw is accepted, by its source.
    motion_yaw_sigmas: float = 3.0
    epipolar_yaw_sigmas: float = 2.5
    decalibrated_yaw_sigmas: float = 0.7  # the epipolar fit, above `decalibration_px`
    gross_yaw_rad: float = math.radians(0.2)  # one larger measurement invalidates the depth until more follow
    min_jump_px: float = 0.6  # of the disparity since the keyframe, which indicates a change of yaw
    min_jump_sigmas: float = 1.5  # likewise; a keyframe with a large uncorrected yaw is an imprecise reference
    # The standard deviation of the change of yaw between two epipolar fits, in which the lens error cancels, as a
    # fraction of the absolute yaw's.
    differential_sigma_ratio: float = 0.15

    # One camera is late if that explains an error of the disparity this much better.
    lag_error_ratio: float = 2.5
    min_lag_px: float = 0.2  # of that error in the vertical disparity
    lag_timeout_s: float = 2.0  # at rest, after which the cameras count as synchronous again


@dataclass(frozen=True)
class TrackingConfig:
    """Detection and tracking of moving objects.

    The motion score is the photometric error of the static hypothesis minus that of the moving one, divided by the
    moving one's temporal error plus the image noise.
    """

    min_residual_score: float = 0.85  # of a candidate's cells; noise reaches it too, but fails photometric verification
    max_candidate_count: int = 10  # per frame, in addition to the existing tracks
    disparity_sigma_px: float = 0.4  # of a whole static patch, whose parallax then looks like motion
    min_velocity_sigmas: float = 3.0  # standard deviations from zero velocity
    min_motion_score: float = 0.3
    unconfirmed_mask_score: float = 1.5  # the motion score from which an unconfirmed detection is in the mask

    acceleration_sigma: float = 1.5  # m/s²: the Kalman filter's process noise
    # With this probability each, the true or the measured velocity jumps by a constant plus a fraction of the speed.
    velocity_jump_probability: float = 0.05
    velocity_jump_sigma: float = 0.4  # m/s
    velocity_jump_fraction: float = 0.2
    sigma_per_interval: float = 0.075  # the standard deviation of an object's disparity over its median interval
    depth_error_time_s: float = 0.5  # over which an object's depth error changes by its standard deviation
    speed_error_fraction: float = 0.04  # the systematic error, which more pixels do not reduce
    centre_error_fraction: float = 0.15  # of the size, because an object's visible part changes
    min_centre_sigma_m: float = 0.05
    max_part_speed_ratio: float = 1.25  # of a limb's speed relative to its body, over the larger speed of the two
    part_speed_fraction: float = 0.5  # of a body's speed: the standard deviation of a small part's velocity
    min_coverage: float = 0.2  # of a track's area, from which a detection can stand for it
    min_instance_fraction: float = 0.75  # of a labelled area, from which a surface need not stand out in depth
    rest_margin_m: float = 0.1  # around the bounding box in which an object at rest is searched
    chi_square_gate: float = 14.0  # the squared Mahalanobis distance that covers 99.7% in three dimensions
    confirmation_score: float = 1.7  # the sum of a track's motion scores, each clamped to 1
    confirmation_hit_count: int = 3
    # More detections are required while the velocity's standard deviation exceeds this fraction of the speed, as it
    # always does for a treetop at a wrong depth.
    confirmation_sigma_fraction: float = 0.11
    uncertain_confirmation_hit_count: int = 5
    max_velocity_sigma_fraction: float = 0.09  # of the speed; a less precise velocity is reported as NaN
    report_timeout_s: float = 0.35  # without a detection, for which an object is still reported
    track_timeout_s: float = 1.0  # without a detection, for which an object retains its id


@dataclass(frozen=True)
class MappingConfig:
    """The ground surface, the obstacles of one frame, and their fusion in the map."""

    # The interval's quantiles are heavy-tailed, so these are smaller than for a Gaussian.
    sigma_per_margin: float = 0.15  # a disparity's standard deviation over its distance to the quantiles
    # Of a valid pixel: grid cells plus a fraction of its disparity. An inserted thin structure has a wider interval.
    max_valid_sigma: tuple[float, float] = (0.3, 0.01)

    # Thin, horizontal runs of invalid rays may be as near as their nearest estimates.
    max_run_row_count: int = 19  # a taller area is what an upright object occludes, or has no texture
    run_gap_beam_count: int = 19  # of valid rays within one run
    run_reach_beam_count: int = 48  # sideways from one such estimate; between two there is no limit
    run_relative_sigma: float = 0.1

    # Ground is interpolated between two rays if their disparities differ by at most this multiple of what level ground
    # gives. An estimator blends the edge of a drop into a surface that is seen at a smaller angle.
    max_disparity_step_ratio: float = 2.0
    max_interpolated_row_count: int = 8
    max_ground_gap_m: float = 0.25  # of unobserved ground that counts as free
    max_step_radius_m: float = 2.0  # bounds `min_obstacle_height / tan(max_slope)`

    # An obstacle shows this area and this many rays within the radius. False matches are smaller.
    support_radius_m: float = 0.15
    min_support_area_m2: float = 12e-4
    min_support_ray_count: float = 6.0
    min_blocking_rays_per_beam: float = 0.4  # that may end on an obstacle, averaged over the estimator's blur
    max_hole_fraction: float = 0.2  # of a beam's rays: an object that is too close to match leaves a longer run
    same_obstacle_fraction: float = 0.85  # of an obstacle's near bound, from which a possible obstacle is the same one
    same_obstacle_margin_m: float = 0.2  # further, for a ray's near bound: the rays at an outline have wide intervals

    max_position_sigma_m: float = 0.15  # a less precise obstacle is unknown in the map
    precise_position_sigma_m: float = 0.08  # the evidence of a less precise hit falls in proportion
    suspicion_ring_count: int = 2  # around an estimate that is not a hit, in which free cells become unknown
    max_suspicion_evidence: float = 1.0
    # A cell's evidence is in frames: a hit adds one, and a ray that passes through its obstacle subtracts the last.
    occupied_evidence: float = 2.0
    max_evidence: float = 4.0
    miss_evidence: float = 2.0
    elevation_drift_m: float = 0.01  # per frame: the process noise of a cell's elevation

    # A given pose has jumped if its motion differs from the visual odometry's by more than these.
    max_pose_error_m: float = 0.25
    max_pose_error_fraction: float = 0.3  # of the translation
    max_pose_error_rad: float = 0.2
    max_speed: float = 50.0  # m/s, which bounds that motion while the odometry is lost
    max_turn_rate: float = 8.0  # rad/s, likewise
    levelling_time_s: float = 2.0  # the time constant with which an IMU corrects the tilt of the own odometry
    stopping_time_s: float = 0.5  # for which a robot without frames is assumed to keep its speed
    blind_warning_s: float = 1.0
    blind_fraction: float = 0.9  # of the beams that are unknown, from which a scan is blind
    blind_margin_m: float = 0.5  # beyond the nearest visible ground; a beam that is free further does not count


@dataclass(frozen=True)
class MotionSensorConfig:
    """The least noise of wheel odometry and gyroscopes, whose drivers often state none. Values are standard deviations.

    Six values are for x, y, z, roll, pitch and yaw, and two for translation and rotation.
    """

    wheel_twist_sigmas: tuple[float, ...] = (0.01, 0.01, 0.03, 0.2, 0.2, 0.01)  # m/s, rad/s; a chassis rocks unmeasured
    wheel_sigmas_per_m: tuple[float, ...] = (0.05, 0.03, 0.03, 0.05, 0.05, 0.05)
    wheel_sigmas_per_rad: tuple[float, ...] = (0.03, 0.03, 0.0, 0.0, 0.0, 0.15)  # wheels skid in a turn
    gyroscope_bias: float = 0.01  # rad/s
    gyroscope_scale_error: float = 0.02
    stamp_sigma_s: float = 0.005  # between the sensor's clock and the camera's
    acceleration_sigmas: tuple[float, float] = (2.0, 4.0)  # m/s², rad/s²; unobserved between two messages
    min_wheel_jump: tuple[float, float] = (0.05, 0.1)  # m, rad; a larger unpredicted step of the pose is a reset
    gravity_window_s: float = 3.0  # over which the acceleration is averaged
    max_gravity_error: float = 0.25  # a fraction of its magnitude


@dataclass(frozen=True)
class RegionConfig:
    """Superpixels as regions, and the label images that they carry."""

    prior_weight: float = 1.0  # the distance between two previous superpixels, over the median one between two cells
    min_overlap_fraction: float = 0.25  # of a region's pixels, which come from the region whose id it takes
    sample_count: int = 32  # pixels of each region that are pooled
    min_valid_fraction: float = 0.25  # of those; with fewer depths, the centroid and the plane are unknown
    min_disparity_px: float = 0.1  # a farther point counts as unknown
    min_plane_width_px: float = 2.0  # the samples of a narrower region are collinear
    min_traversable_valid_fraction: float = 0.5  # of a region's rays
    label_timeout_s: float = 2.0  # for which a label image is moved along the flow
