#!/bin/bash
# image.sh [FILE]
# Asks about a picture: yours, or a test card.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
file=${1:-$folder/sample.jpg}
[ $# -gt 0 ] || ffmpeg -nostdin -v error -f lavfi -i testsrc=size=320x240 -frames:v 1 "$file"

"$(dirname "$0")/ask.sh" image "$file" 'What is in this picture?'
