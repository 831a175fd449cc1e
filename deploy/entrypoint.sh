#!/bin/sh
# The image's entry point, and its `tritonserver`. Triton's image runs its arguments as a command,
# so launch lines written for it give that name either in our place or as our first argument.
case "$1" in tritonserver | */bin/tritonserver) shift ;; esac
exec inferd --address=0.0.0.0 --require-gpu "$@"
