#!/bin/bash
# video.sh [FILE]
# Asks about a clip, at one frame a second: yours, or a counter.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
file=${1:-$folder/sample.mp4}
[ $# -gt 0 ] || ffmpeg -nostdin -v error -f lavfi -i testsrc=size=320x240:duration=4 "$file"

"$(dirname "$0")/ask.sh" video "$file" 'What happens in this clip?' '{"fps": 1}'
