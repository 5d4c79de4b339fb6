# A superpixel head trained on generated scenes and CC0 images, for commercial use. Run it with --weights shipped, and
# pass as --data the directory that contains textures.
materials: textures
stages:
  - task: superpixels
    steps: 1200
    afresh: true
    size: [128, 128]
    learning_rate: 0.02
    decay: 0.8
    reuse: 6
