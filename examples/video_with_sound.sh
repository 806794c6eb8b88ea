#!/bin/bash
# video_with_sound.sh [FILE]
# Has Qwen2.5-Omni watch a clip and listen to it: yours, or a counter that beeps.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
file=${1:-$folder/sample.mp4}
[ $# -gt 0 ] || ffmpeg -nostdin -v error -f lavfi -i testsrc=size=320x240:duration=4 \
    -f lavfi -i sine=beep_factor=2:duration=4 "$file"

"$(dirname "$0")/ask.sh" video "$file" 'What do you see, and what do you hear?' \
    '{"use_audio_in_video": true}'
