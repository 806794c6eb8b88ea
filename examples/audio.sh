#!/bin/bash
# audio.sh [FILE]
# Asks Qwen2.5-Omni about a sound: yours, or three beeps.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
file=${1:-$folder/sample.mp3}
[ $# -gt 0 ] || ffmpeg -nostdin -v error -f lavfi -i sine=beep_factor=2:duration=3 "$file"

"$(dirname "$0")/ask.sh" audio "$file" 'What do you hear?'
