# Fine-tunes the superpixel head on BSDS500, whose licence permits only non-commercial use. Run it with
# --weights shipped, and pass as --data the directory that contains BSDS500.
stages:
  - task: superpixels
    steps: 1500
    data: {BSDS500: 1}
    size: [160, 192]
    learning_rate: 0.008
    decay: 0.8
