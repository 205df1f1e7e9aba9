#!/bin/sh
# Encodes the frames without loss, as movie.mkv.
exec arrayfs run config.toml -- \
    ffmpeg -nostdin -f rawvideo -pixel_format gray -video_size 160x120 -framerate 30 -i {}/frames.bin \
    -c:v ffv1 movie.mkv
