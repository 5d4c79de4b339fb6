# dense-perception build-engine --profile trt_engines/hd.yaml
engines:
  - {width: 1280, height: 720, preset: accurate}
  - {width: 1280, height: 720, preset: fast}
