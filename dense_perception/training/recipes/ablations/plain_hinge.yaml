# The baseline without the hinge threshold.
stages:
  - {task: matching, steps: 700, learning_rate: 0.006, hinge_threshold: 0}
