# dense-perception build-engine --profile trt_engines/vga.yaml
engines:
  - {width: 640, height: 480, preset: accurate}
  - {width: 640, height: 480, preset: fast}
