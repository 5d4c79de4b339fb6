"""The torch network. A *field* is `(B, 2, h, w)` optical flow or `(B, 1, h, w)` horizontal displacement."""
